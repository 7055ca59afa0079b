import os
import sys
from collections.abc import Iterator
from getpass import getpass
from pathlib import Path
from typing import Annotated

import typer

from builder.cli.output import Json, Platforms, Verbose, command, print_json
from builder.errors import InputError
from builder.model.building import PushReport
from builder.model.sbom import SbomFormat
from builder.model.wording import counted, human_size


def push(
    context: typer.Context,
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="The image, which must be built. With --from it is optional."),
    ] = None,
    repository: Annotated[
        str | None, typer.Argument(metavar="REPO[:TAG]", help="The destination. The default tag is latest.")
    ] = None,
    sources: Annotated[
        list[str] | None,
        typer.Option(
            "--from",
            metavar="SOURCE",
            help="Push this OCI layout or REF@sha256:... instead. Repeat it for each platform.",
        ),
    ] = None,
    no_tag: Annotated[bool, typer.Option("--no-tag", help="Set only the lasting tag, img-DIGEST.")] = False,
    platforms: Platforms = None,
    manifests: Annotated[
        list[Path] | None,
        typer.Option(
            "--pin", metavar="FILE", readable=False, help="Then pin this file or folder. Repeatable."
        ),
    ] = None,
    groups: Annotated[
        list[str] | None,
        typer.Option("--group", metavar="GROUP", help="Pin only this worker group, or `head`. Repeatable."),
    ] = None,
    with_sources: Annotated[
        bool, typer.Option("--sources", help="Also store every locked file, for build --sources-from.")
    ] = False,
    sources_to: Annotated[
        str | None, typer.Option(metavar="REPO", help="Store the locked files in this repository instead.")
    ] = None,
    attest: Annotated[
        bool, typer.Option("--attest", help="Attach the SBOM, the provenance and the last verify report.")
    ] = False,
    reports: Annotated[
        list[Path] | None,
        typer.Option(
            "--report",
            metavar="FILE",
            readable=False,
            help="Attach this output of verify --json. Repeatable.",
        ),
    ] = None,
    sbom_format: Annotated[
        SbomFormat, typer.Option(help="The format of the attached SBOM.")
    ] = SbomFormat.CYCLONEDX,
    sign: Annotated[
        bool, typer.Option("--sign", help="Have cosign sign the digest, and what --attest attaches.")
    ] = False,
    key: Annotated[
        str | None,
        typer.Option(
            "--key", metavar="KEY", help="cosign's key: a file or a KMS address. Or set COSIGN_KEY."
        ),
    ] = None,
    transparency_log: Annotated[
        bool, typer.Option("--transparency-log", help="Publish what the key signs in Sigstore's public log.")
    ] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Push the blobs that the registry lacks, and print REPO@sha256:...

    It uses the credentials from docker login or podman login. Several platforms are pushed as one
    multi-platform index. The image also gets a tag that never moves: img- and its digest's first 12 digits.

    \b
    Example:
      imagebuild push serve registry.example.com/team/serve:v3
      imagebuild push serve localhost:5000/serve --pin k8s/service.yaml --pin k8s/jobs/
      imagebuild push registry.example.com/team/serve --from out/amd64 --from out/arm64 --no-tag
      imagebuild push serve registry.example.com/team/serve --sources --attest --sign --key cosign.key
    """
    from builder import pipeline
    from builder.cli.pin import print_changes
    from builder.model.manifests import STDIN, PinOptions
    from builder.model.pushing import PushOptions
    from builder.model.reference import Reference

    changes = []
    if sign:
        _ask_for_password(key)
    with command(context, as_json, verbose) as project:
        name, repository = _operands(name, repository, has_sources=bool(sources))
        destination = Reference.parse_destination(repository)
        options = PushOptions(
            with_sources, sources_to, attest, reports or (), sbom_format, sign, key, transparency_log
        )
        if groups and not manifests:
            raise InputError("--group has no effect without --pin", "Add --pin FILE, or leave it out.")
        if manifests and STDIN in manifests:
            raise InputError(
                "--pin cannot read stdin", "Name a file, or use imagebuild pin - after the push."
            )
        if manifests:
            # A dry run, so that a missing or broken file stops the command before anything is pushed.
            placeholder = f"{destination.name}@sha256:{'0' * 64}"
            pipeline.pin(project, PinOptions(manifests, placeholder, groups or (), write=False), name)
        if sources:
            report = pipeline.push_from(
                project,
                sources,
                repository,
                name,
                platforms or (),
                no_tag=no_tag,
                same_ray=bool(manifests),
                options=options,
            )
        else:
            report = pipeline.push(
                project, str(name), repository, platforms or (), no_tag=no_tag, options=options
            )
        if manifests:
            changes = pipeline.pin(project, PinOptions(manifests, report.reference, groups or ()), name)
    if as_json:
        print_json(images=[report], **({"changes": changes} if manifests else {}))
        return
    # stdout holds the reference alone, for $(imagebuild push ...).
    for line in _additions(report):
        print(line, file=sys.stderr)
    if manifests:
        print_changes(changes, sys.stderr)
    print(report.reference)


def _additions(report: PushReport) -> Iterator[str]:
    for each in report.sources:
        sent = f"{each.files_pushed} of them new ({human_size(each.bytes_pushed)})"
        yield f"stored {counted(each.files, 'locked file')} for {each.platform}, {sent}, as {each.reference}"
    if kinds := list(dict.fromkeys(each.kind for each in report.attached)):
        is_signed = any(each.signed for each in report.attached)
        yield f"attached{', signed by cosign' * is_signed}: {', '.join(kinds)}"


def _ask_for_password(key: str | None) -> None:
    """cosign runs once for each signature, and would ask every time."""
    from builder.adapters.cosign import chosen_key

    if "COSIGN_PASSWORD" not in os.environ and sys.stdin.isatty() and os.path.isfile(chosen_key(key) or ""):
        os.environ["COSIGN_PASSWORD"] = getpass("The key's password: ")


def _operands(first: str | None, second: str | None, *, has_sources: bool) -> tuple[str | None, str]:
    """NAME and REPO. It is the first of the two that may be left out."""
    if first is not None and second is not None:
        return first, second
    # A bare word would be a repository of Docker Hub, but is surely a NAME whose REPO was forgotten.
    if first and has_sources and "/" in first:
        return None, first
    remedy = "Run imagebuild push NAME REPO, or imagebuild push REPO --from SOURCE."
    raise InputError(f"{'NAME' if first and '/' in first else 'REPO'} is missing", remedy)
