from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from builder.cli.output import Json, Verbose, command, print_json
from builder.errors import InputError, shown

if TYPE_CHECKING:
    from builder.stages.init.importers.draft import Remark
    from builder.stages.init.importers.translate import ImportReport


def init(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The image's name.")] = None,
    file: Annotated[Path | None, typer.Option("--from", metavar="FILE", help="Translate this file.")] = None,
    github: Annotated[
        bool, typer.Option("--github", help="Write the refresh and publish workflows.")
    ] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Write images/NAME.toml: a starter spec, or one translated from FILE.

    FILE is a requirements file, an environment.yml, pyproject.toml, uv.lock, pylock.toml, the YAML of
    Ray's cluster launcher, a KubeRay manifest, or a Dockerfile on an official Ray image.

    \b
    Example:
      imagebuild init demo
      imagebuild init trainer --from cluster.yaml
      imagebuild init --github
    """
    with command(context, as_json, verbose) as project:
        from builder import pipeline

        if name is None and (file or not github):
            raise InputError("the image needs a name", "Give it first: imagebuild init NAME")
        report = pipeline.init_from(project, name, file) if name is not None and file else None
        spec = report.spec if report else None if name is None else pipeline.init(project, name)
        workflows = list(map(shown, pipeline.init_github(project))) if github else []
    if as_json:
        images = [{"name": name, "spec": shown(spec), **(_details(report) if report else {})}] if spec else []
        print_json(images=images, workflows=workflows)
        return
    if report:
        _print_report(report)
    for path in [*([shown(spec)] if spec else []), *workflows]:
        print(f"wrote {path}")
    if spec:
        print(f"Next: read it over, then run imagebuild build {name} && imagebuild verify {name}")


def _details(report: "ImportReport") -> dict[str, Any]:
    def listed(remarks: "list[Remark]", key: str) -> list[dict[str, Any]]:
        return [
            {"file": shown(r.origin.file), "line": r.origin.line, "text": r.text, key: r.reason}
            for r in remarks
        ]

    left_out, edits = listed(report.left_out, "reason"), listed(report.edits, "change")
    return {"kind": report.kind, "notes": report.notes, "left_out": left_out, "edits": edits}


def _print_report(report: "ImportReport") -> None:
    for note in report.notes:
        print(f"note: {note}")
    sections = {
        "Not translated, and kept as comments in the spec": report.left_out,
        f"Edits that the {report.kind} needs": report.edits,
    }
    for title, remarks in sections.items():
        if remarks:
            print(f"\n{title}:")
        for remark in remarks:
            print(f"  {remark.origin}: {remark.reason}")
            for line in remark.text.splitlines():
                print(f"      {line}")
    if report.left_out or report.edits:
        print()
