import sys
from pathlib import Path
from typing import Annotated

import typer

from builder.cli.output import Json, Verbose, command, print_json
from builder.model.platform import Platform
from builder.model.sbom import SbomFormat


def sbom(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The image, which need not be built.")],
    platform: Annotated[Platform | None, typer.Option(help="Defaults to amd64 if the spec has it.")] = None,
    format: Annotated[SbomFormat, typer.Option(help="CycloneDX 1.6 or SPDX 2.3.")] = SbomFormat.CYCLONEDX,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write it here, not to stdout.")
    ] = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Print the image's software bill of materials, as JSON. It needs no network.

    \b
    Example:
      imagebuild sbom ray-serve --platform linux/amd64 -o sbom.cdx.json
    """
    from builder import pipeline
    from builder.adapters.files import write_file

    with command(context, as_json, verbose) as project:
        text = pipeline.sbom(project, name, [platform] if platform else [], format)
        if output:
            write_file(output, text)
    if not output:
        sys.stdout.write(text)
    elif as_json:
        print_json(file=output)
