"""The `imagebuild` command. Command modules import the pipeline late, so that --help is quick."""

import gc
import importlib
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from builder.cli.output import print_error

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

# TEMPORARY: commands are picked up as their modules appear.
for (
    _module
) in ["init", "list", "lock", "render", "fetch", "build", "verify", "push", "pin", "check", "diff", "refresh", "sbom", "bundle", "cache", "doctor"]:
    if Path(__file__).with_name(f"{_module}.py").exists():
        _loaded = importlib.import_module(f"builder.cli.{_module}")
        if hasattr(_loaded, "app"):
            app.add_typer(_loaded.app, name=_module)
        else:
            app.command(_module)(getattr(_loaded, _module.replace("list", "list_images")))


def _print_version(asked: bool) -> None:
    if asked:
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
    # Importing and sealing make many objects and few cycles.
    gc.set_threshold(100_000)
    # A cancelled CI job gets the same clean-up as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if "--json" not in sys.argv:
        app()
    try:
        sys.exit(app(standalone_mode=False))
    except typer.TyperException as error:
        print_error(error.format_message(), "See --help.", as_json=True)
        sys.exit(2)
