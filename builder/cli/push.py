import sys
from pathlib import Path
from typing import Annotated

import typer

from builder.cli.output import Json, Platforms, Verbose, command, print_json
from builder.errors import InputError


def push(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The image, which must be built.")],
    repository: Annotated[
        str, typer.Argument(metavar="REPO[:TAG]", help="The destination. The default tag is latest.")
    ],
    platforms: Platforms = None,
    manifests: Annotated[
        list[Path] | None,
        typer.Option(
            "--pin", metavar="FILE", readable=False, help="Then pin this file or folder. Repeatable."
        ),
    ] = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Push the blobs that the registry lacks, and print REPO@sha256:...

    It uses the credentials from docker login. Several platforms are pushed as one multi-platform index.

    \b
    Example:
      imagebuild push serve registry.example.com/team/serve:v3
      imagebuild push serve localhost:5000/serve --pin k8s/service.yaml --pin k8s/jobs/
    """
    from builder import pipeline
    from builder.cli.pin import print_changes
    from builder.model.manifests import STDIN, PinOptions
    from builder.model.reference import Reference

    changes = []
    with command(context, as_json, verbose) as project:
        destination = Reference.parse_destination(repository)
        if manifests and STDIN in manifests:
            raise InputError(
                "--pin cannot read stdin", "Name a file, or use imagebuild pin - after the push."
            )
        if manifests:
            # A dry run, so that a missing or broken file stops the command before anything is pushed.
            placeholder = f"{destination.name}@sha256:{'0' * 64}"
            pipeline.pin(project, PinOptions(manifests, placeholder, write=False), name)
        report = pipeline.push(project, name, repository, platforms or ())
        if manifests:
            changes = pipeline.pin(project, PinOptions(manifests, report.reference), name)
    if as_json:
        print_json(images=[report], **({"changes": changes} if manifests else {}))
        return
    if manifests:
        # stdout holds the reference alone, for $(imagebuild push ...).
        print_changes(changes, sys.stderr)
    print(report.reference)
