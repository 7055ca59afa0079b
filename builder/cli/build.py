from pathlib import Path
from typing import Annotated

import typer

from builder.cli.fetch import SourcesFrom
from builder.cli.output import All, Json, Names, Platforms, Verbose, command, print_json, selection
from builder.errors import InputError
from builder.model.building import BuildOptions, BuildReport, Compression, EngineChoice
from builder.model.wording import human_size

Locked = Annotated[bool, typer.Option("--locked", help="Fail if there is no lock, instead of creating one.")]


def build(
    context: typer.Context,
    names: Names = None,
    all_images: All = False,
    platforms: Platforms = None,
    locked: Locked = False,
    offline: Annotated[
        bool, typer.Option("--offline", help="Download nothing; fetch must have run.")
    ] = False,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Build every step again.")] = False,
    no_load: Annotated[bool, typer.Option("--no-load", help="Do not load the image into Docker.")] = False,
    cache_from: Annotated[
        list[str] | None,
        typer.Option(metavar="REF", help="Reuse unchanged layers from a pushed image. May be repeated."),
    ] = None,
    sources_from: SourcesFrom = None,
    push: Annotated[
        str | None, typer.Option(metavar="REPO[:TAG]", help="Push the image, starting while it is built.")
    ] = None,
    no_tag: Annotated[
        bool, typer.Option("--no-tag", help="With --push, set only the lasting tag, img-DIGEST.")
    ] = False,
    engine: Annotated[
        EngineChoice | None,
        typer.Option(help="none needs no container engine. The default is IMAGEBUILD_ENGINE, or auto."),
    ] = None,
    oci: Annotated[Path | None, typer.Option(metavar="DIR", help="Also write an OCI layout.")] = None,
    compression: Annotated[
        Compression, typer.Option(help="Layer compression. Pulling zstd needs Docker 23.")
    ] = Compression.GZIP,
    check_reproducible: Annotated[
        bool, typer.Option("--check-reproducible", help="Build twice uncached, and list what differs.")
    ] = False,
    hermetic: Annotated[
        bool, typer.Option("--hermetic", help="Refuse an image whose commands use the network.")
    ] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Build an image from its lock, and load it as imagebuild/NAME:latest if an engine answers.

    Only the steps whose inputs changed are built; -v says why each was rebuilt.

    \b
    Example:
      imagebuild build ray-serve --locked
    """
    options = BuildOptions(
        locked=locked,
        offline=offline,
        use_cache=not no_cache,
        load=not no_load,
        cache_from=cache_from,
        oci=oci,
        compression=compression,
        check_reproducible=check_reproducible,
        hermetic=hermetic,
        engine=engine,
        push=push,
        no_tag=no_tag,
        sources_from=sources_from or (),
    )
    with command(context, as_json, verbose) as project:
        from builder import pipeline

        if no_tag and not push:
            raise InputError("--no-tag has no effect without --push", "Add --push REPO, or leave it out.")
        reports = pipeline.build(project, selection(names, all_images, platforms), options)
    if as_json:
        print_json(images=reports)
    else:
        print("\n".join(map(_describe, reports)))
    if any(report.differences for report in reports):
        raise typer.Exit(1)


def _describe(report: BuildReport) -> str:
    size = human_size(sum(layer.size for layer in report.layers))
    reused = sum(layer.reused for layer in report.layers)
    layers = f"{size} in {len(report.layers)} layers, {reused} reused"
    lines = [
        f"built {report.tag or report.name} ({report.platform}): {layers}",
        f"  digest {report.digest}",
    ]
    if report.reference:
        lines.append(f"  pushed {report.reference}")
    if not report.hermetic:
        lines.append(
            "  not hermetic: a [[run]] command has network = true, and what it fetched is not locked"
        )
    if report.differences == []:
        lines.append("  reproducible: two builds from cold gave this digest")
    for found in report.differences or []:
        maker = f"the [[run]] command at {found.written_at}" if found.written_at else f"layer {found.layer}"
        lines.append(f"  not reproducible: {found.path} {found.what} ({maker})")
    return "\n".join(lines)
