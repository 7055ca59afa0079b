"""The `imagebuild` command. Command modules import the pipeline late, so that --help is quick."""

import atexit
import gc
import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from builder.cli import bundle, cache
from builder.cli.build import build
from builder.cli.check import check
from builder.cli.diff import diff
from builder.cli.doctor import doctor
from builder.cli.fetch import fetch
from builder.cli.init import init
from builder.cli.list import list_images
from builder.cli.lock import lock
from builder.cli.output import print_error
from builder.cli.pin import pin
from builder.cli.push import push
from builder.cli.refresh import refresh
from builder.cli.render import render
from builder.cli.repeats import Command, Group
from builder.cli.sbom import sbom
from builder.cli.signals import ending_on_signals
from builder.cli.size import size
from builder.cli.verify import verify

app = typer.Typer(cls=Group, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

app.command(cls=Command)(init)
app.command("list", cls=Command)(list_images)
for _command in (lock, render, fetch, build, size, verify, push, pin, check, diff, refresh, sbom, doctor):
    app.command(cls=Command)(_command)
app.add_typer(bundle.app, name="bundle")
app.add_typer(cache.app, name="cache")


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"imagebuild {version('imagebuild')}")
        raise typer.Exit


@app.callback()
def imagebuild(
    context: typer.Context,
    project: Annotated[Path, typer.Option("-C", metavar="DIR", help="The project folder.")] = Path(),
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Turn one short spec into a locked, reproducible and verified image for Ray.

    \b
    Example:
      imagebuild init demo && imagebuild build && imagebuild verify

    Exit codes: 0 done, 1 the answer is no, 2 bad input, 3 the engine, network or disk failed.
    """
    context.obj = project


def main() -> None:
    # File names are part of every digest, so the locale must not decide how they are read.
    if sys.getfilesystemencoding() != "utf-8":
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    # Imports and layer writing allocate many objects but few cycles, so collect garbage rarely.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with ending_on_signals():
        _run()


def _run() -> None:
    if "--json" not in sys.argv:
        app()
    try:
        sys.exit(app(standalone_mode=False))
    except typer.TyperException as error:
        print_error(error.format_message(), "See --help.", as_json=True)
        sys.exit(2)
