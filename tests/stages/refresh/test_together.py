"""Real solvers on the loopback world. `app` leads, and `worker` is the same as it."""

import json
import shutil

import pytest

from builder import pipeline
from builder.errors import RefusedError
from builder.model.locking import LockOptions
from builder.model.refreshing import RefreshOptions
from builder.project import Selection
from builder.project.holds_file import read_holds
from builder.project.targets import current_target
from builder.stages.refresh import together, upgrade
from builder.stages.refresh.report import refresh_text
from tests.apt_repositories import deb


def refresh(world, *names, **options):
    """As `pipeline.refresh`, which would also ask the engine what it can run."""
    project = world.project
    targets = [current_target(project, project.definition(name), world.platform) for name in names]
    reports = together.refresh_images(project, targets, RefreshOptions(**options))
    assert {each.lock for each in pipeline.list_images(project)} == {"current"}
    return reports


def changed(report):
    return {change.package: change.new for change in report.changed}


def holds(world, name="app"):
    path = world.project.lock_path(name, world.platform).with_name("holds.json")
    return [(hold.package, hold.check) for hold in read_holds(path)]


def follow(world, *pip):
    """Lock both, and then release an upgrade of two shared packages and of the follower's own."""
    world.pypi.add("own", "1")
    spec = f'same-as = "app"\ndefault = false\n[packages]\npip = {json.dumps(["own", *pip])}\n'
    world.write("worker.toml", spec)
    # With the leader's lock to start from, conda has nothing to solve.
    shutil.copytree(world.path.parent.parent, world.root / "lockfiles/worker")
    pipeline.lock(world.project, Selection(["worker"]), LockOptions())
    for name, version in {"click": "8.2", "aiohttp": "3.12", "own": "2"}.items():
        world.pypi.add(name, version)


def test_an_upgrade_that_breaks_a_follower_is_held_in_the_leader(world, verdicts):
    follow(world)
    verdicts.fails = lambda name, lock: name == "worker" and lock.main.versions()["click"] == "8.2"
    leader, follower = refresh(world, "worker", "app")
    assert (leader.name, changed(leader)) == ("app", {"aiohttp": "3.12"})
    assert (follower.outcome, changed(follower)) == ("refreshed", {"aiohttp": "3.12", "own": "2"})
    assert (holds(world), holds(world, "worker")) == ([("click", "node of worker")], [])


@pytest.mark.slow
def test_an_upgrade_that_a_follower_rules_out_is_held_with_no_build_and_lifted_later(world, verdicts):
    follow(world, "click!=8.2")
    leader, _ = refresh(world, "app")
    assert (holds(world), leader.builds) == ([("click", "lock of worker")], 1)
    assert "click!=8.2" in leader.held_back[0].error
    assert [(each.outcome, each.builds) for each in refresh(world, "app")] == [("current", 0)] * 2

    world.pypi.add("click", "8.3")
    leader, follower = refresh(world, "app")
    assert changed(leader) == changed(follower) == {"click": "8.3"}
    assert ([hold.package for hold in leader.lifted], holds(world)) == (["click"], [])
    assert [check.id for check in follower.checks] == ["node"]


@pytest.mark.slow
def test_a_follower_whose_own_search_fails_still_moves_with_its_leader(world, verdicts):
    follow(world)
    leader, follower = refresh(world, "app", max_trials=1)
    assert (leader.outcome, follower.outcome) == ("refreshed", "undecided")
    assert changed(leader) == changed(follower) == {"aiohttp": "3.12", "click": "8.2"}
    assert "2 upgraded for same-as" in refresh_text(follower)


@pytest.mark.slow
def test_a_follower_that_is_broken_already_blames_no_upgrade(world, verdicts):
    follow(world)
    verdicts.fails = lambda name, lock: name == "worker"
    before = world.written()
    leader, follower = refresh(world, "app")
    assert (leader.outcome, follower.outcome) == ("already-broken", "already-broken")
    assert ([check.id for check in leader.checks], world.written()) == (["node of worker"], before)


@pytest.mark.slow
def test_an_interrupt_between_two_locks_leaves_both_old(world, verdicts, monkeypatch):
    def interrupt(self):
        raise KeyboardInterrupt

    def files():
        return {path: path.read_bytes() for path in world.root.glob("lockfiles/*/*/*")}

    follow(world)
    before = files()
    monkeypatch.setattr(upgrade.Upgrade, "write", interrupt)
    with pytest.raises(KeyboardInterrupt):
        refresh(world, "app")
    assert files() == before


def test_a_follower_takes_its_leaders_upgrades_of_conda_and_debian(world, verdicts, debian_archive):
    """Neither package is a Python distribution, so the follower's lock would be current without them."""
    world.conda.add("zlib", "1")
    debian_archive.add(deb("jq", "1"))
    lists = 'conda = ["zlib"]\napt = ["jq"]'
    world.spec(more=lists)
    world.write("worker.toml", f'same-as = "app"\n[packages]\n{lists}')
    pipeline.lock(world.project, Selection(), LockOptions())
    world.conda.add("zlib", "2")
    debian_archive.add(deb("jq", "2"), deb("curl", "2"))
    leader, follower = refresh(world, "app")
    assert changed(leader) == changed(follower) == {"zlib": "2", "jq": "2", "curl": "2"}
    ours, theirs = (world.project.read_lock(name, world.platform) for name in ("worker", "app"))
    assert (ours.debian, ours.main) == (theirs.debian, theirs.main)


def test_a_stale_follower_is_refused_before_any_trial(world, verdicts):
    world.write("worker.toml", 'same-as = "app"\n[packages]\npip = ["own"]\n')
    shutil.copytree(world.path.parent.parent, world.root / "lockfiles/worker")
    with pytest.raises(RefusedError, match=r"worker/.*stale"):
        refresh(world, "app")
    assert verdicts.checked == []
