"""The options, JSON output and error handling that all commands share."""

import dataclasses
import errno
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from builder.errors import ImagebuildError, InputError, SurroundingsError
from builder.model.platform import Platform

if TYPE_CHECKING:
    from builder.project import Project, Selection

Names = Annotated[
    list[str] | None,
    typer.Argument(metavar="[NAME]...", help="Image names. By default, all whose `default` is true."),
]
All = Annotated[bool, typer.Option("--all", help="Select every image.")]
Platforms = Annotated[list[Platform] | None, typer.Option("--platform", help="Select only this platform.")]
AsOf = Annotated[
    datetime | None,
    typer.Option(formats=["%Y-%m-%d"], metavar="DATE", help="Ignore pip and conda releases after this day."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Say more about each step.")]


def selection(names: list[str] | None, all_images: bool, platforms: list[Platform] | None) -> "Selection":
    from builder.project import Selection

    return Selection(names or (), all_images, platforms or ())


@contextmanager
def command(context: typer.Context, as_json: bool, verbose: bool) -> Iterator["Project"]:
    """Yield the project, show progress and report errors. Callers print their result after the block."""
    from builder.cli.display import showing_progress
    from builder.project import Project

    try:
        with showing_progress(verbose):
            root: Path = context.find_root().obj
            if not root.is_dir():
                raise InputError(f"{root} is not a folder", "Give -C the folder that holds images/.")
            yield Project(root)
    except (ImagebuildError, OSError) as raised:
        error = raised if isinstance(raised, ImagebuildError) else _disk_error(raised)
        print_error(str(error), error.remedy, as_json)
        raise typer.Exit(error.exit_code) from None


def _disk_error(error: OSError) -> SurroundingsError:
    cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return SurroundingsError(cause, "Free some disk space; imagebuild cache prune may help.")
    return SurroundingsError(cause, "Check the path and its permissions, then try again.")


def print_error(message: str, remedy: str, as_json: bool) -> None:
    print("error: " + f"{message}\n{remedy}".replace("\n", "\n  "), file=sys.stderr)
    if as_json:
        print_json(error={"message": message, "remedy": remedy})


def print_json(**result: Any) -> None:
    """Print one JSON object. Values may be dataclasses, paths and dates."""

    def plain(value: Any) -> Any:
        is_instance = dataclasses.is_dataclass(value) and not isinstance(value, type)
        return dataclasses.asdict(value) if is_instance else str(value)

    print(json.dumps(result, default=plain, indent=2))


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
