"""Lock, build and verify a plain spec for each of several Ray releases, and update the manual's table.

    python scripts/ray_versions.py [RAY ...]

The images stay in the engine as imagebuild/ray-RAY. Exits 1 if a check fails.
"""

import argparse
import re
import sys
import tempfile
from datetime import date
from pathlib import Path

from builder import pipeline
from builder.adapters.files import write_file
from builder.cli.display import showing_progress
from builder.cli.verify import print_report
from builder.errors import ImagebuildError
from builder.model.building import BuildOptions
from builder.model.checks import ImageReport, Status, VerifyOptions
from builder.model.incompatibilities import known_incompatibilities
from builder.project import Project, Selection

MANUAL = Path(__file__).parents[1] / "docs/checks.md"
HEADER = "| asked for | Ray | Python | passed | failed | skipped | known incompatibilities in force | day |"
NEWEST = "newest"
PYTHONS = {"2.9.3": "3.10", "2.20.0": "3.10", "2.44.1": "3.10", NEWEST: "3.11"}
EXTRAS = ["serve", "client"]

SPEC = """\
python = "{python}"

[ray]
version = "{ray}"
extras = {extras}

[envs.baked]
pip = ["humanize"]
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rays", nargs="*", metavar="RAY", help=f"by default all: {', '.join(PYTHONS)}")
    rays = parser.parse_args().rays or list(PYTHONS)
    if unknown := [ray for ray in rays if ray not in PYTHONS]:
        parser.error(f"the table has no row for {unknown[0]}. Choose from: {', '.join(PYTHONS)}.")
    passed = True
    for ray in rays:
        try:
            report = verified(ray)
        except ImagebuildError as error:
            print(f"error: {error}\n  {error.remedy}", file=sys.stderr)
            return error.exit_code
        print_report(report)
        write_file(MANUAL, with_row(MANUAL.read_text(), ray, row(ray, report)))
        passed &= report.passed
    return 0 if passed else 1


def verified(ray: str) -> ImageReport:
    with tempfile.TemporaryDirectory() as folder, showing_progress(False):
        spec = SPEC.format(python=PYTHONS[ray], ray=">=2.9" if ray == NEWEST else ray, extras=EXTRAS)
        write_file(Path(folder, "images", f"ray-{ray}.toml"), spec)
        project, everything = Project(Path(folder)), Selection()
        pipeline.build(project, everything, BuildOptions())
        return pipeline.verify(project, everything, VerifyOptions())[0]


def row(ray: str, report: ImageReport) -> str:
    def named(ids: list[str]) -> str:
        return ", ".join(f"`{id}`" for id in ids) or "none"

    failed, skipped = (
        named([check.id for check in report.checks if check.status is status])
        for status in (Status.FAILED, Status.SKIPPED)
    )
    rows = [
        each.id for each in known_incompatibilities() if each.applies_to(report.ray, report.python, EXTRAS)
    ]
    cells = (ray, report.ray, report.python, report.count(Status.PASSED), failed, skipped, named(rows))
    return f"| {' | '.join(map(str, (*cells, date.today())))} |"


def with_row(manual: str, ray: str, new: str) -> str:
    """The other releases' rows stay."""
    table = re.search(rf"{re.escape(HEADER)}\n.*\n((?:\|.*\n)*)", manual)
    if not table:
        sys.exit(f"{MANUAL} has no table that starts with {HEADER}")
    rows = {line.split()[1]: line for line in table[1].splitlines()} | {ray: new}
    body = "".join(f"{rows[each]}\n" for each in PYTHONS if each in rows)
    return manual[: table.start(1)] + body + manual[table.end(1) :]


if __name__ == "__main__":
    sys.exit(main())
