"""Lock, build and verify a plain spec for each of several Ray releases, and update the manual's table.

    python scripts/ray_versions.py [RAY[@PYTHON] ...]

Each failure is traced to the release that caused it, and a row for incompatibilities.toml is drafted.
Exits 1 if anything fails. docs/ray-versions.md says more.
"""

import argparse
import json
import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from datetime import date
from pathlib import Path

from packaging.version import Version
from ray_versions_search import findings

from builder import pipeline
from builder.adapters.engine import connect
from builder.adapters.files import write_file
from builder.cli.display import showing_progress
from builder.cli.verify import print_report
from builder.errors import ImagebuildError, RefusedError
from builder.model.building import BuildOptions
from builder.model.checks import CheckResult, ImageReport, Status, VerifyOptions
from builder.model.locking import LockOptions
from builder.model.platform import Platform
from builder.model.target import Target
from builder.project import Project, Selection
from builder.stages.build.image import loaded_tag
from builder.stages.lock.ray import rows_for
from builder.stages.refresh.trials import BUILD

REPOSITORY = Path(__file__).parents[1]
HEADER = "| Ray | Python | dependencies | added | passed | failed | skipped | rows in force | day |"
NEWEST = "newest"
RAYS = [
    *("2.9.3", "2.12.0", "2.20.0", "2.24.0", "2.31.0", "2.37.0", "2.40.0", "2.44.1", "2.47.1", "2.50.1"),
    *("2.55.1", "2.58.0", NEWEST),
]
EXTRAS = ["default", "client", "serve", "data", "tune", "train", "rllib"]
TORCH = "pytorch-cpu"

SPEC = """\
python = {python}

[ray]
version = {ray}
extras = {extras}
dependencies = {dependencies}
allow = {allow}

[packages]
conda = {conda}
pip = {pip}

[envs.baked]
pip = ["humanize"]
"""


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("rays", nargs="*", metavar="RAY", type=_release, help=f"by default: {', '.join(RAYS)}")
    add("--list", action="store_true", help="only print the releases, as JSON")
    add("--python", default="3.11", help="for a RAY with no @PYTHON; by default %(default)s")
    add("--no-torch", action="store_true", help=f"leave out {TORCH}, which Train and RLlib need")
    add("--conda", action="append", default=[], metavar="SPEC", help="add a conda package; repeatable")
    add("--pip", action="append", default=[], metavar="SPEC", help="add a pip package; repeatable")
    add("--dependencies", choices=["newest", "contemporary"], default="newest", help="as in [ray]")
    add("--folder", type=Path, default=REPOSITORY / "build/ray-versions", help="for projects and reports")
    add("--page", type=Path, default=REPOSITORY / "docs/ray-versions.md", help="the page with the table")
    add("--no-search", action="store_true", help="do not search for the cause of a failure")
    add("--max-trials", type=int, default=60, metavar="N", help="the most builds in one release's search")
    add("--keep-image", action="store_true", help="leave each image in the engine")
    add = parser.add_argument_group("experiments, which leave the table alone").add_argument
    add("--check", action="append", default=[], metavar="ID", help="run only this check; repeatable")
    add("--allow", action="append", default=[], metavar="ID", help="switch this row off; repeatable")
    add("--extra", action="append", default=[], help="take only this extra of Ray; repeatable")
    add("--as-of", type=date.fromisoformat, metavar="DAY", help="take that day's packages, not today's")
    options = parser.parse_args(arguments)
    options.conda = options.conda if options.no_torch else sorted({TORCH, *options.conda})
    options.is_experiment = bool(options.check or options.allow or options.extra or options.as_of)
    if not options.page.is_file() or HEADER not in options.page.read_text():
        parser.error(f"{options.page} has no table that starts with {HEADER}")
    return options


def _release(text: str) -> str:
    if not re.fullmatch(rf"({NEWEST}|\d+\.\d+\.\d+)(@3\.\d+)?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a release, such as 2.50.1@3.10, nor {NEWEST}")
    return text


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    rays = options.rays or RAYS
    if options.list:
        print(json.dumps(rays))
        return 0
    failed = []
    with showing_progress(False):
        for ray in rays:
            try:
                passed = sweep(ray, options)
            except ImagebuildError as error:
                print(f"error: Ray {ray}: {error}\n  {error.remedy}", file=sys.stderr)
                passed = False
            failed += [] if passed else [ray]
            sys.stdout.flush()
    print(f"Failed: {', '.join(failed)}. See {options.folder}." if failed else "Every release passed.")
    return 1 if failed else 0


def sweep(release: str, options: argparse.Namespace) -> bool:
    """Try one release, in a project of its own. Returns whether it passed."""
    ray, _, python = release.partition("@")
    python = python or options.python
    name = f"sweep-{ray}-py{python}-{options.dependencies}"
    project, platform = Project(options.folder.resolve() / name), Platform.of_machine()
    write_file(project.spec_path(name), spec_text(ray, python, options))
    for earlier in ("report.json", "findings.toml"):
        (project.root / earlier).unlink(missing_ok=True)
    pipeline.lock(project, Selection(), LockOptions(upgrade=True, as_of=options.as_of))
    (target,) = pipeline.render(project, Selection(platforms=[platform]))
    report = verified(project, target, options)
    write_file(project.root / "report.json", json.dumps(asdict(report), indent=2, default=str) + "\n")
    print_report(report)
    sys.stdout.flush()
    if not options.is_experiment:
        write_file(options.page, with_line(options.page.read_text(), line(target, report, options)))
    failures = [check.id for check in report.checks if check.status is Status.FAILED]
    if failures and not options.no_search:
        found = ""
        for finding in findings(project, target, failures, options.max_trials):
            print(finding, flush=True)
            write_file(project.root / "findings.toml", found := f"{found}{finding}\n")
    return report.passed


def spec_text(ray: str, python: str, options: argparse.Namespace) -> str:
    values = {key: vars(options)[key] for key in ("dependencies", "allow", "conda", "pip")}
    values |= {"python": python, "ray": ">=2.9" if ray == NEWEST else ray, "extras": options.extra or EXTRAS}
    return SPEC.format_map({key: json.dumps(value) for key, value in values.items()})


def verified(project: Project, target: Target, options: argparse.Namespace) -> ImageReport:
    try:
        pipeline.build(project, Selection(), BuildOptions())
    except RefusedError as error:
        lock, failure = target.lock, CheckResult(BUILD, Status.FAILED, error.cause)
        return ImageReport(target.name, "", target.platform, lock.python, lock.ray.version, [failure])
    with ExitStack() as cleanup:
        if not options.keep_image:
            cleanup.callback(connect().remove_image, loaded_tag(project, target))
        checks = VerifyOptions(checks=options.check, logs=project.root / "build/logs")
        return pipeline.verify(project, Selection(), checks)[0]


def line(target: Target, report: ImageReport, options: argparse.Namespace) -> str:
    def named(ids: Sequence[str]) -> str:
        return ", ".join(f"`{id}`".replace("|", r"\|") for id in ids) or "none"

    failed, skipped = (
        named([check.id for check in report.checks if check.status is status])
        for status in (Status.FAILED, Status.SKIPPED)
    )
    locked = target.lock.main.versions()
    in_force = rows_for(target.definition, report.ray, report.python, locked)
    rows = ", ".join(f"`{row.id}` {locked[row.package]}" for row in in_force if row.package in locked)
    spec = (report.ray, report.python, options.dependencies, named([*options.conda, *options.pip]))
    cells = (*spec, report.count(Status.PASSED), failed, skipped, rows or "none", date.today())
    return f"| {' | '.join(map(str, cells))} |"


def with_line(page: str, new: str) -> str:
    """The table has one line for each Ray, minor version of Python, and choice of dependencies."""

    def key(line: str) -> tuple[Version, tuple[int, ...], bool]:
        ray, python, dependencies = (cell.strip() for cell in line.split("|")[1:4])
        return Version(ray), Version(python).release[:2], dependencies != "newest"

    table = re.search(rf"{re.escape(HEADER)}\n.*\n((?:\|.*\n)*)", page)
    assert table
    lines = {key(each): each for each in [*table[1].splitlines(), new]}
    body = "".join(f"{lines[each]}\n" for each in sorted(lines))
    return page[: table.start(1)] + body + page[table.end(1) :]


if __name__ == "__main__":
    sys.exit(main())
