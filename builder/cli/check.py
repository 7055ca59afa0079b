import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from builder.cli.output import Json, Verbose, command, print_json
from builder.errors import InputError

if TYPE_CHECKING:
    from builder.model.manifests import ClientReport, Finding


def check(
    context: typer.Context,
    name: Annotated[
        str, typer.Option("--name", metavar="NAME", help="The image whose lock to compare with.")
    ],
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", readable=False, help="Files or folders; - reads stdin."),
    ] = None,
    groups: Annotated[
        list[str] | None,
        typer.Option("--group", metavar="GROUP", help="Check only this worker group, or `head`. Repeatable."),
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option("--ignore", metavar="ID", help="Ignore this finding. Repeatable.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 on warnings too.")] = False,
    skip_unrelated: Annotated[
        bool, typer.Option("--skip-unrelated", help="Skip files that contain no Ray resource.")
    ] = False,
    client: Annotated[
        bool, typer.Option("--client", help="Compare this machine's Python and Ray, not manifests.")
    ] = False,
    address: Annotated[
        str | None,
        typer.Option("--address", metavar="HOST", help="With --client, check that HOST bypasses the proxy."),
    ] = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Check manifests, or this machine as a client, against an image's lock. Works offline.

    \b
    Examples:
      imagebuild check k8s/ --name serve
      helm template chart/ | imagebuild check - --name serve
      imagebuild check --client --name serve --address ray.example.com
    """
    from builder import pipeline
    from builder.model.manifests import CheckOptions, Severity

    if client:
        with command(context, as_json, verbose) as project:
            if files:
                raise InputError("--client takes no files", "Check the files in a run of their own.")
            report = pipeline.check_client(project, name, address)
        if as_json:
            print_json(**vars(report))
        else:
            _print_client(report)
        raise typer.Exit(0 if report.passed else 1)

    with command(context, as_json, verbose) as project:
        if address is not None:
            raise InputError("--address belongs to --client", "Add --client, or leave --address out.")
        if not files:
            raise InputError("there is nothing to check", "Name files or folders, - for stdin, or --client.")
        findings = pipeline.check(
            project, name, CheckOptions(files, groups or (), ignore or (), skip_unrelated)
        )
    if as_json:
        print_json(findings=findings)
    else:
        _print_findings(findings, name)
    failing = (Severity.ERROR, Severity.WARNING) if strict else (Severity.ERROR,)
    if any(finding.severity in failing for finding in findings):
        raise typer.Exit(1)


def _print_findings(findings: list["Finding"], name: str) -> None:
    for finding in findings:
        if os.environ.get("GITHUB_ACTIONS") == "true":
            print(_annotation(finding))
        else:
            print(f"{finding.file}:{finding.line}: {finding.severity}: {finding.message} [{finding.id}]")
            print(f"  {finding.remedy}")
    count = Counter(str(finding.severity) for finding in findings)
    counts = f"Errors: {count['error']}. Warnings: {count['warning']}."
    counts += f" Notes: {count['note']}." if count["note"] else ""
    print(counts if findings else f"Nothing disagrees with the lock of {name}.")


def _annotation(finding: "Finding") -> str:
    """Format a GitHub Actions annotation, escaped so that a manifest cannot inject a workflow command."""

    def escaped(text: str, special: str = "%\r\n") -> str:
        return "".join(f"%{ord(each):02X}" if each in special else each for each in text)

    # GitHub wants the path from the repository's root, whatever the step's working directory.
    file = escaped(os.path.relpath(finding.file, os.environ.get("GITHUB_WORKSPACE")), "%\r\n:,")
    message = escaped(f"{finding.file}:{finding.line}: {finding.message}\n{finding.remedy}")
    level = "notice" if finding.severity == "note" else finding.severity
    return f"::{level} file={file},line={finding.line},title={finding.id}::{message}"


def _print_client(report: "ClientReport") -> None:
    for each in report.checks:
        print(f"{'✓' if each.status == 'passed' else '✗'} {each.id:<6}  {each.detail}")
        if each.remedy:
            print(f"  {each.remedy}")
    print(f"To make an environment that matches {report.name}, on Linux or macOS:\n  {report.command}")
