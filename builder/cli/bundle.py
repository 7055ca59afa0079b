from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from builder.cli.output import All, Json, Names, Platforms, Verbose, command, print_json, selection
from builder.cli.repeats import Command
from builder.errors import shown
from builder.model.wording import human_size

if TYPE_CHECKING:
    from builder.stages.bundle import BundleReport

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)


@app.callback()
def bundle() -> None:
    """Carry specs, locks and every locked file to a site with no network.

    \b
    Example:
      imagebuild bundle export demo -o demo.tar
    """


@app.command(cls=Command)
def export(
    context: typer.Context,
    names: Names = None,
    file: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")] = Path(
        "bundle.tar"
    ),
    all_images: All = False,
    platforms: Platforms = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Write the specs, the files they refer to, their locks and every locked file to one archive.

    \b
    Example:
      imagebuild bundle export demo --platform linux/amd64 -o demo.tar
    """
    from builder import pipeline

    with command(context, as_json, verbose) as project:
        report = pipeline.bundle_export(project, selection(names, all_images, platforms), file)
    _print("wrote", report, as_json)


@app.command("import", cls=Command)
def import_(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file written by bundle export.")],
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace project files that differ.")
    ] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Verify a bundle, then copy its specs and locks to the project and its locked files to the cache.

    \b
    Example:
      imagebuild bundle import demo.tar && imagebuild build --offline
    """
    from builder import pipeline

    with command(context, as_json, verbose) as project:
        report = pipeline.bundle_import(project, file, overwrite=overwrite)
    _print("imported", report, as_json)


def _print(verb: str, report: "BundleReport", as_json: bool) -> None:
    if as_json:
        images = [image.model_dump() for image in report.images]
        print_json(**vars(report) | {"file": shown(report.file), "images": images})
        return
    counts = f"{report.locked_files} locked files and {report.project_files} of the project"
    print(f"{verb} {shown(report.file)} ({human_size(report.size)}): {counts}")
    for image in report.images:
        print(f"  {image.name} ({image.platform})")
    print(f"  sha256 {report.sha256}")
