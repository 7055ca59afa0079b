"""Show that each known incompatibility is real, in images that are locked, built and verified.

    python scripts/reproduce_incompatibilities.py [ID ...]

With the bad version, the row's check must fail and cite the row. With the good one, every check must pass.
"""

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ray_versions import EXTRAS, TORCH

from builder import pipeline
from builder.adapters.engine import connect
from builder.adapters.files import write_file
from builder.errors import ImagebuildError, nearest
from builder.model.building import BuildOptions
from builder.model.checks import CheckResult, Status, VerifyOptions
from builder.model.incompatibilities import Incompatibility, known_incompatibilities
from builder.project import Project, Selection

SPEC = """\
python = {python}
ray = {{ version = {ray}, extras = {extras}, allow = {allow} }}
packages = {{ conda = {conda}, pip = {pip} }}
"""


def main() -> int:
    known = {row.id: row for row in known_incompatibilities()}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ids", nargs="*", metavar="ID", help="the rows to reproduce; by default all")
    parser.add_argument("--only", choices=["bad", "good"], help="try only that version")
    keys = ("ray", "python", "fails", "works")
    for key in keys:
        parser.add_argument(f"--{key}", metavar="VERSION", help=f"replaces the reproduction's `{key}`")
    options = parser.parse_args()
    if unknown := [id for id in options.ids if id not in known]:
        parser.error(f"no row has the id {unknown[0]!r}. {nearest(unknown[0], known)}")
    changes = {key: vars(options)[key] for key in keys if vars(options)[key]}
    chosen = [known[id] for id in options.ids or known]
    rows = [replace(row, reproduction=replace(row.reproduction, **changes)) for row in chosen]

    shown = [fails(row) for row in rows if options.only != "good"]
    by_image = defaultdict(list)
    for row in rows:
        by_image[row.reproduction.ray, row.reproduction.python].append(row)
    shown += [work(group) for group in by_image.values() if options.only != "bad"]
    print(f"{sum(shown)} of {len(shown)} claims hold")
    return 0 if all(shown) else 1


def fails(row: Incompatibility) -> bool:
    case = row.reproduction
    found = failures(
        row,
        [case.check],
        extras=["default", row.extra or "default"],
        allow=[other.id for other in known_incompatibilities() if other.package == row.package],
        conda=[TORCH] if case.check in ("train", "rllib") else [],
        pip=[f"{row.package}=={case.fails}"] if case.fails else [],
    )
    label = f"{row.package} {case.fails}" if case.fails else f"no {row.package}"
    cited = any(f"(known as {row.id})" in (check.cause or "") for check in found)
    return report(cited, f"{row.id}: Ray {case.ray} with {label} fails {case.check}", found)


def work(rows: Sequence[Incompatibility]) -> bool:
    """Try the good versions of rows that share a Ray and a Python, in one image."""
    pins = sorted({f"{row.package}=={row.reproduction.works}" for row in rows})
    found = failures(rows[0], [], extras=EXTRAS, allow=[], conda=[TORCH], pip=pins)
    return report(not found, f"Ray {rows[0].reproduction.ray} passes with {', '.join(pins)}", found)


def failures(row: Incompatibility, checks: Sequence[str], **lists: Sequence[str]) -> list[CheckResult]:
    values = {"python": row.reproduction.python, "ray": row.reproduction.ray, **lists}
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        spec = SPEC.format_map({key: json.dumps(value) for key, value in values.items()})
        write_file(project.spec_path(f"reproduce-{row.id}"), spec)
        try:
            pipeline.build(project, Selection(), BuildOptions())
            (verified,) = pipeline.verify(
                project, Selection(), VerifyOptions(checks=checks, logs=Path(folder))
            )
        except ImagebuildError as error:
            return [CheckResult("build", Status.FAILED, str(error))]
    connect().remove_image(verified.reference)
    return [check for check in verified.checks if check.status is Status.FAILED]


def report(holds: bool, claim: str, found: Sequence[CheckResult]) -> bool:
    print(f"{'✓' if holds else '✗'} {claim}", flush=True)
    for check in [] if holds else found:
        print(f"    {check.id}: {check.detail}\n    cause: {check.cause}", flush=True)
    return holds


if __name__ == "__main__":
    sys.exit(main())
