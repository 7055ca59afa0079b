from typing import Annotated

import typer

from builder.cli.output import Json, Verbose, command, print_json
from builder.errors import shown


def init(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The image's name.")],
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Write a starter spec to images/NAME.toml.

    \b
    Example:
      imagebuild init demo
    """
    with command(context, as_json, verbose) as project:
        from builder import pipeline

        path = shown(pipeline.init(project, name))
    if as_json:
        print_json(images=[{"name": name, "spec": path}])
    else:
        print(f"wrote {path}\nNext: edit it, then run imagebuild build && imagebuild verify")
