"""Holding what is no plain release: downloads, nightlies, overrides, build tools and a base's packages."""

import pytest

from builder.errors import RefusedError
from builder.stages.build import base_python
from builder.stages.lock import image_solver
from builder.stages.refresh import upgrade
from tests.indexes import Files, commit, project_files, sdist, wheel
from tests.made_up_locks import base
from tests.samples import write_files
from tests.stages.refresh.test_together import changed, holds, refresh


@pytest.fixture
def files():
    with Files() as server:
        yield server


@pytest.mark.slow
def test_a_download_is_held_until_a_later_commit_passes(world, verdicts, tmp_path):
    repository = tmp_path / "tool"
    good = commit(repository, {"run.sh": "1"})
    world.spec(more=f'[[download]]\ngit = "{repository.as_uri()}"\nto = "/opt/tool"').lock()
    bad = commit(repository, {"run.sh": "2"})
    world.pypi.add("click", "8.2")
    verdicts.fails = lambda name, lock: lock.downloads[0].pin.revision == bad
    (report,) = refresh(world, "app")
    (hold,) = report.held_back
    assert (hold.kind, hold.package, hold.kept, hold.version) == ("download", "tool", good[:12], bad[:12])
    assert changed(report) == {"click": "8.2"}
    assert world.lock(upgrade=True).downloads[0].pin.revision == good

    fixed = commit(repository, {"run.sh": "3"})
    (report,) = refresh(world, "app")
    assert (changed(report), report.lifted, holds(world)) == ({"tool": fixed[:12]}, [hold], [])


def test_other_bytes_at_a_downloads_address_are_never_built(world, verdicts, files):
    files.files["/tool"] = b"first"
    world.spec(more=f'[[download]]\nurl = "{files.url}/tool"\nto = "/opt/tool"').lock()
    files.files["/tool"] = b"second"
    with pytest.raises(RefusedError, match="tool has another hash"):
        refresh(world, "app")
    assert verdicts.checked == []


@pytest.mark.slow
def test_each_nightly_is_tried_and_one_that_was_overwritten_cannot_be_held(world, verdicts, files):
    def publish(day):
        name, files.files[f"/{name}"] = wheel("ray", "3.0.0.dev0", "click; extra == 'default'", code=day)
        return name

    def ray_of(lock):
        return next(pin.sha256 for pin in lock.main.pip if pin.name == "ray")

    first = ray_of(world.spec(ray=f'wheel = "{files.url}/{publish("# Monday")}"').lock())
    publish("# Tuesday")
    verdicts.fails = lambda name, lock: ray_of(lock) != first
    refresh(world, "app")
    assert holds(world) == [("ray", "node")]

    publish("# Wednesday")
    world.project.cache.files.path(first).unlink()
    (report,) = refresh(world, "app")
    assert (report.outcome, report.gone) == ("already-broken", ["ray"])

    verdicts.fails = lambda name, lock: False
    (report,) = refresh(world, "app")
    assert [(each.package, each.move, each.alarm) for each in report.changed] == [("ray", "rebuilt", None)]
    assert holds(world) == []


@pytest.mark.slow
def test_a_package_that_is_overridden_can_be_held(world, verdicts):
    world.spec(more='overrides = ["click>=8"]').lock()
    world.pypi.add("click", "8.2")
    world.pypi.add("aiohttp", "3.12")
    verdicts.fails = lambda name, lock: lock.main.versions()["click"] == "8.2"
    (report,) = refresh(world, "app")
    assert (changed(report), holds(world)) == ({"aiohttp": "3.12"}, [("click", "node")])
    assert world.versions(upgrade=True)["click"] == "8.1"

    assert world.spec(more='overrides = ["click>8.1"]').versions()["click"] == "8.2"
    assert holds(world) == []


@pytest.mark.slow
def test_a_conda_tool_is_held_with_its_sdist(world, verdicts):
    world.pypi.add_file("fast", *sdist("fast", "1", project_files("fast", "1")))
    world.conda.add("nvcc", "1")
    world.spec("fast", more='[sdists.fast]\nconda = ["nvcc"]').lock()
    world.conda.add("nvcc", "2")
    world.pypi.add("click", "8.2")
    verdicts.fails = lambda name, lock: lock.main.conda_tools()[0].version == "2"
    (report,) = refresh(world, "app")
    assert [(hold.package, hold.version) for hold in report.held_back] == [("fast", "nvcc 2")]
    assert changed(report) == {"click": "8.2"}


def test_a_base_images_packages_are_held_and_lifted_with_it(world, verdicts, monkeypatch, caplog):
    """The registry and the base's Python are made up. Each base has one version of click."""
    tags = ["8.1"]

    def lock_base(project, definition, platform, keep):
        write_files(project.cache.files.folder, {base(tags[-1]).manifest.sha256: f"manifest{tags[-1]}"})
        return keep or base(tags[-1]).model_copy(update={"python": None})

    def read_base(project, definition, platform, locked):
        version = next(tag for tag in tags if base(tag).manifest == locked.manifest)
        click = {"version": version, "requires": [], "is_removable": True, "is_searched_later": False}
        return base().python.model_dump() | {"implementation": "CPython", "distributions": {"click": click}}

    monkeypatch.setattr(image_solver, "lock_base", lock_base)
    for module in (base_python, upgrade):
        monkeypatch.setattr(module, "read_base", read_base)
    world.python = "base"
    world.spec(top='base.image = "registry.example.com/base:1"').lock()
    world.lock(upgrade_packages=["click"])
    assert "click 8.1 comes with the base image" in caplog.text
    tags.append("8.2")
    world.pypi.add("aiohttp", "3.12")
    verdicts.fails = lambda name, lock: lock.main.versions()["click"] == "8.2"
    (report,) = refresh(world, "app")
    assert (changed(report), holds(world)) == ({"aiohttp": "3.12"}, [("Debian", "node")])

    tags.append("8.3")
    (report,) = refresh(world, "app")
    assert (changed(report).keys(), changed(report)["click"], holds(world)) == ({"base", "click"}, "8.3", [])
