from typing import Annotated

import typer

from builder.cli.output import All, Json, Names, Platforms, Verbose, command, print_json, selection
from builder.errors import shown
from builder.model.wording import human_size

SourcesFrom = Annotated[
    list[str] | None,
    typer.Option(
        "--sources-from",
        metavar="REPO",
        help="Take locked files from a repository that push --sources filled. May be repeated.",
    ),
]


def fetch(
    context: typer.Context,
    names: Names = None,
    all_images: All = False,
    platforms: Platforms = None,
    sources_from: SourcesFrom = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Download and verify the locked files, and complete the build context.

    \b
    Example:
      imagebuild fetch ray-serve --platform linux/amd64
      docker build --network none build/ray-serve/linux-amd64
    """
    with command(context, as_json, verbose) as project:
        from builder import pipeline

        reports = pipeline.fetch(
            project, selection(names, all_images, platforms), sources_from=sources_from or ()
        )
    if as_json:
        print_json(images=reports)
        return
    for report in reports:
        downloaded = human_size(report.bytes_downloaded)
        print(f"{shown(report.context)} is complete: {report.files} locked files, {downloaded} downloaded")
