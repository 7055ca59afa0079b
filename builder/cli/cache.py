from typing import Annotated

import typer

from builder.cli.output import Json, Verbose, command, print_json, print_table
from builder.cli.repeats import Command
from builder.model.wording import human_size

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)


@app.callback()
def cache() -> None:
    """Show or prune the cache of downloads and layers.

    \b
    Example:
      imagebuild cache info
    """


@app.command(cls=Command)
def info(context: typer.Context, as_json: Json = False, verbose: Verbose = False) -> None:
    """Show where the cache is, what it holds, and what prune would remove.

    \b
    Example:
      imagebuild cache info --json
    """
    from builder import pipeline

    with command(context, as_json, verbose) as project:
        found = pipeline.cache_info(project)
    if as_json:
        print_json(path=found.path, parts=found.parts)
        return
    rows = [[p.name, str(p.files), human_size(p.size), human_size(p.unused)] for p in found.parts]
    print(f"{found.path} holds {human_size(sum(part.size for part in found.parts))}")
    print_table([["PART", "FILES", "SIZE", "UNUSED HERE"], *rows])


@app.command(cls=Command)
def prune(
    context: typer.Context,
    everything: Annotated[bool, typer.Option("--all", help="Empty the cache.")] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Remove what this project's locks and last builds do not need.

    That includes what only other projects need, if they share the cache.

    \b
    Example:
      imagebuild build --all && imagebuild cache prune
    """
    from builder import pipeline

    with command(context, as_json, verbose) as project:
        report = pipeline.cache_prune(project, everything=everything)
    if as_json:
        print_json(files=report.files, bytes_freed=report.bytes_freed, engine_images=report.engine_images)
        return
    images = f", and {report.engine_images} step images from the engine" if report.engine_images else ""
    print(f"Removed {report.files} files ({human_size(report.bytes_freed)}){images}")
