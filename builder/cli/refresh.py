from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from builder.cli.output import All, AsOf, Json, Names, Platforms, Verbose, command, print_json, selection
from builder.errors import InputError, shown
from builder.model.refreshing import RefreshOptions


def refresh(
    context: typer.Context,
    names: Names = None,
    fix: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="REPORT",
            help="Upgrade only what this JSON of Trivy, Grype or pip-audit needs. Repeatable.",
        ),
    ] = None,
    as_of: AsOf = None,
    min_age: Annotated[
        int, typer.Option(metavar="DAYS", min=0, max=3650, help="Without --as-of, skip newer releases.")
    ] = RefreshOptions.min_age.days,
    max_trials: Annotated[
        int, typer.Option(metavar="N", min=1, help="Give up after building this many images of one spec.")
    ] = RefreshOptions.max_trials,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a pull request's text, in Markdown.")
    ] = None,
    all_images: All = False,
    platforms: Platforms = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Upgrade a lock, build and verify it, and hold back only what breaks the image.

    The lock changes only once it has passed every check. Exits 1 if no such lock was found.
    Images that are joined by same-as are refreshed together.

    \b
    Example:
      imagebuild refresh ray-serve --report pull-request.md
      imagebuild refresh ray-serve --fix trivy.json
    """
    from builder import pipeline
    from builder.adapters.files import write_file
    from builder.stages.refresh.report import refresh_markdown, refresh_text

    with command(context, as_json, verbose) as project:
        if report and report.is_dir():
            raise InputError(f"{shown(report)} is a folder", "Give --report a file's name.")
        if report and any(report.resolve() == each.resolve() for each in fix or ()):
            raise InputError(
                f"--report would overwrite {shown(report)}", "Give --report another file's name."
            )
        options = RefreshOptions(
            as_of.date() if as_of else None, timedelta(days=min_age), max_trials, fix or ()
        )
        reports = pipeline.refresh(project, selection(names, all_images, platforms), options)
        if report:
            write_file(report, "\n".join(map(refresh_markdown, reports)))
    if as_json:
        print_json(images=reports)
    else:
        print("\n".join(map(refresh_text, reports)))
    if any(each.outcome.is_failure for each in reports):
        raise typer.Exit(1)
