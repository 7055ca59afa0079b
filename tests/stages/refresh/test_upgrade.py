"""Real resolvers, builds and checks. The toys' Ray is empty, so the checks that start it are left out."""

import json
import math
import shutil
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import pytest

from builder import pipeline
from builder.adapters.engine import connect
from builder.errors import RefusedError
from builder.model.refreshing import Outcome, RefreshOptions
from builder.project import Project, Selection
from builder.stages.refresh import trials
from builder.stages.refresh.report import refresh_markdown
from builder.stages.verify.suite import verify_image
from tests.stages.refresh.toys import BROKEN, CHECK, CHECK_ID, NAMES, Index, Toys

pytestmark = [pytest.mark.engine, pytest.mark.online]

# This cut-off keeps conda's packages from moving.
AS_OF = date(2026, 12, 1)


@pytest.fixture(scope="module")
def served():
    with Index() as index:
        yield index


@pytest.fixture(scope="module")
def locked(served, tmp_path_factory, imagebuild):
    served.reset()
    toys = Toys(tmp_path_factory.mktemp("toys"))
    toys.write()
    imagebuild(toys.root, "lock", "--as-of", AS_OF, env={"IMAGEBUILD_PIP_MIRROR": served.url}).ok()
    return toys


@pytest.fixture
def index(served, locked, monkeypatch):
    monkeypatch.setenv("IMAGEBUILD_PIP_MIRROR", served.url)
    served.reset()
    return served


@pytest.fixture
def toys(locked, index, tmp_path):
    toys = Toys(shutil.copytree(locked.root, tmp_path / "project"))
    yield toys
    assert not connect().images("imagebuild/toys:trial-*")
    assert not list(toys.root.glob("build/toys/trial-*"))


@pytest.fixture(autouse=True)
def runs(monkeypatch):
    """The checks that each run of verify was asked for; none for the whole suite."""
    asked = []

    def without_ray(tag, target, options):
        asked.append(list(options.checks))
        return verify_image(
            tag, target, replace(options, checks=options.checks or ["requirements", "app.py"])
        )

    monkeypatch.setattr(trials, "verify_image", without_ray)
    return asked


def refresh(toys, **options):
    options = RefreshOptions(**{"as_of": AS_OF} | options)
    return pipeline.refresh(Project(toys.root), Selection(), options)[0]


def upgraded_but(*held):
    return {name: "1.0" if name in held else "2.0" for name in NAMES}


def test_the_culprit_alone_is_held_until_a_later_release_passes(toys, index, runs, imagebuild):
    index.upgrade_all(toy_f=BROKEN)
    report = refresh(toys)
    assert toys.versions() == upgraded_but("toy-f")
    (hold,) = toys.holds()
    assert (hold["package"], hold["version"], hold["kept"], hold["check"]) == (
        "toy-f",
        "2.0",
        "1.0",
        CHECK_ID,
    )
    assert "this release is broken" in hold["error"]
    assert report.builds <= math.log2(len(NAMES)) + 4
    assert (runs[0], runs[-1]) == ([], [])
    assert all(checks == [CHECK_ID] for checks in runs[1:-1])
    assert {check.id: check.status for check in report.checks} == {
        "requirements": "passed",
        CHECK_ID: "passed",
    }
    assert report.pull.exact
    assert 0 < report.pull.layers < report.pull.of_layers
    headings = [line for line in refresh_markdown(report).splitlines() if line.startswith("###")]
    assert headings == ["### Held back", "### Changes", "### Checks", "### Download"]
    imagebuild(toys.root, "lock", "--check").ok()

    files = toys.files()
    again = imagebuild(toys.root, "refresh", "--as-of", AS_OF, "--json").ok().json["images"][0]
    assert (again["outcome"], again["builds"], again["changed"]) == ("current", 0, [])
    assert again["held_back"] == [hold]
    assert toys.files() == files

    index.release("toy-f", "2.1")
    report = refresh(toys)
    assert [(change.package, change.old, change.new) for change in report.changed] == [
        ("toy-f", "1.0", "2.1")
    ]
    assert ([hold.package for hold in report.lifted], report.builds) == (["toy-f"], 1)
    assert "holds.json" not in toys.files()


def test_lock_respects_a_hold_until_the_spec_overrules_it(toys, index, imagebuild):
    hold = {
        "package": "toy-c",
        "kind": "pip",
        "version": "2.0",
        "kept": "1.0",
        "check": "node",
        "error": "no",
    }
    (toys.folder / "holds.json").write_text(json.dumps([hold]))
    index.upgrade_all()
    index.release("toy-d", "2.0", needs=["toy-c>=2"])
    upgraded = imagebuild(toys.root, "lock", "--upgrade", "--as-of", AS_OF).ok()
    assert "kept toy-c at 1.0" in upgraded.stderr
    assert (toys.versions(), toys.holds()) == (upgraded_but("toy-c", "toy-d"), [hold])

    toys.spec.write_text(toys.spec.read_text().replace('"toy-c"', '"toy-c>=2"'))
    assert "lifted the hold on toy-c" in imagebuild(toys.root, "lock", "--as-of", AS_OF).ok().stderr
    assert (toys.versions()["toy-c"], toys.holds()) == ("2.0", [])


def test_nobody_is_blamed_if_the_old_lock_fails_too(toys, index):
    index.upgrade_all()
    toys.check.write_text(CHECK.replace("toy_a", "absent"))
    files, report = toys.files(), refresh(toys)
    assert (report.outcome, report.held_back, report.builds) == (Outcome.ALREADY_BROKEN, [], 2)
    assert "absent" in report.checks[0].detail
    assert toys.files() == files


def test_a_flaky_check_holds_nothing_back(toys, index, tmp_path):
    index.upgrade_all()
    toys.check.write_text(failing_on_runs(tmp_path, {1, 2}))
    report = refresh(toys)
    assert (toys.versions(), report.held_back, report.flaky) == (upgraded_but(), [], [CHECK_ID])


def test_a_file_that_was_replaced_on_the_index_is_never_built(toys, index, runs):
    index.release("toy-a", "1.0", "print('other contents')")
    files = toys.files()
    with pytest.raises(RefusedError, match=r"toy_a-1\.0-py3-none-any\.whl has another hash"):
        refresh(toys)
    assert (toys.files(), runs) == (files, [])


def failing_on_runs(folder, numbers):
    return f"""
def test_imports():
    with open({str(folder / "runs")!r}, "a") as runs:
        runs.write(".")
        assert runs.tell() not in {numbers}
"""


@pytest.mark.slow
def test_a_check_that_fails_by_chance_until_the_search_has_begun_holds_nothing_back(toys, index, tmp_path):
    index.upgrade_all()
    toys.check.write_text(failing_on_runs(tmp_path, {1, 2, 3, 5}))
    report = refresh(toys)
    assert (toys.versions(), report.held_back, report.flaky) == (upgraded_but(), [], [CHECK_ID])


@pytest.mark.slow
def test_separate_culprits_are_each_held_and_a_pair_costs_one_hold(toys, index):
    index.upgrade_all(toy_b="raise ValueError('b')", toy_e="import toy_g; assert toy_g.__version__ == '1.0'")
    refresh(toys)
    errors = {hold["package"]: hold["error"] for hold in toys.holds()}
    assert errors.keys() in ({"toy-b", "toy-e"}, {"toy-b", "toy-g"})
    assert toys.versions() == upgraded_but(*errors)
    assert "ValueError" in errors.pop("toy-b")
    assert "ValueError" not in errors.popitem()[1]


@pytest.mark.slow
def test_an_upgrade_that_breaks_the_build_is_held(toys, index):
    index.upgrade_all(toy_c=BROKEN)
    toys.spec.write_text(toys.spec.read_text() + "[[run]]\ncommand = \"python -c 'import toy_c'\"\n")
    (hold,) = refresh(toys).held_back
    assert (hold.package, hold.check) == ("toy-c", "build")
    assert "this release is broken" in hold.error
    assert toys.versions() == upgraded_but("toy-c")


@pytest.mark.slow
def test_the_lock_stays_when_the_trials_run_out(toys, index):
    index.upgrade_all(toy_f=BROKEN)
    files, report = toys.files(), refresh(toys, max_trials=3)
    assert (report.outcome, report.builds, toys.files()) == (Outcome.UNDECIDED, 3, files)


@pytest.mark.slow
def test_an_interrupt_leaves_the_old_lock(toys, index):
    index.upgrade_all()
    toys.check.write_text("def test_imports():\n    raise KeyboardInterrupt\n")
    files = toys.files()
    with pytest.raises(KeyboardInterrupt):
        refresh(toys)
    assert toys.files() == files


@pytest.mark.slow
def test_young_releases_are_skipped_but_never_taken_back(toys, index, imagebuild):
    def ago(hours):
        return f"{datetime.now(UTC) - timedelta(hours=hours):%Y-%m-%dT%H:%M:%SZ}"

    index.release("toy-a", "2.0", uploaded=ago(30))
    imagebuild(toys.root, "lock", "--upgrade").ok()
    index.release("toy-a", "3.0", uploaded=ago(1))
    index.release("toy-b", "2.0", uploaded=ago(71))
    index.release("toy-c", "2.0", uploaded=ago(73))
    report = refresh(toys, as_of=None)
    assert [(change.package, change.new) for change in report.changed] == [("toy-c", "2.0")]
    assert report.exempt == []


@pytest.mark.slow
def test_a_source_without_upload_times_is_exempt_and_the_report_says_so(toys, index):
    index.dated = False
    index.upgrade_all()
    report = refresh(toys)
    assert (toys.versions(), report.exempt) == (upgraded_but(), ["pypi"])
    assert "for want of upload times: `pypi`" in refresh_markdown(report)


@pytest.mark.slow
def test_a_follower_is_built_and_checked_with_its_leaders_upgrades(toys, index, imagebuild):
    (toys.root / "images/extra.toml").write_text(
        'same-as = "toys"\nray.extras = []\npackages.pip = ["toy-a"]\n'
    )
    check = toys.root / "images/extra.checks/app.py"
    check.parent.mkdir()
    check.write_text(
        "def test_old(host):\n    assert 'toy_a-1.0' in host.check_output('ls /opt/python/lib/*/site-*')\n"
    )
    imagebuild(toys.root, "lock", "extra", "--as-of", AS_OF).ok()
    index.release("toy-a", "2.0")
    leader, follower = pipeline.refresh(Project(toys.root), Selection(["extra"]), RefreshOptions(AS_OF))
    assert [(hold.package, hold.check) for hold in leader.held_back] == [
        ("toy-a", "app.py::test_old of extra")
    ]
    assert not follower.outcome.is_failure
    assert not connect().images("imagebuild/extra:trial-*")
    imagebuild(toys.root, "lock", "--check").ok()
