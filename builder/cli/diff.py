from typing import Annotated

import typer

from builder.cli.output import All, Json, Names, Platforms, Verbose, command, print_json, selection
from builder.errors import InputError


def diff(
    context: typer.Context,
    names: Names = None,
    against: Annotated[str, typer.Option(metavar="GITREF", help="The revision to compare with.")] = "HEAD",
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
    all_images: All = False,
    platforms: Platforms = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Show what changed in a lock, why each package is there, and what a node would pull.

    It needs no network, and exits 1 if a version stayed while its hash changed.

    \b
    Example:
      imagebuild diff ray-serve --against origin/main --markdown
    """
    from builder import pipeline
    from builder.stages.diff.report import diff_markdown, diff_text

    with command(context, as_json, verbose) as project:
        if markdown and as_json:
            raise InputError("--markdown and --json would share stdout", "Leave one of them out.")
        diffs = pipeline.diff(project, selection(names, all_images, platforms), against)
    if as_json:
        print_json(images=diffs)
    else:
        print("\n".join(map(diff_markdown if markdown else diff_text, diffs)).rstrip())
    if any(change.alarm for each in diffs for change in each.changed):
        raise typer.Exit(1)
