import json

import pytest

from builder.errors import InputError
from builder.model.platform import Platform
from builder.project import Project
from builder.project.holds_file import read_holds
from builder.stages.lock.holds import PROGRAM, SYSTEM


@pytest.mark.parametrize("text", ["", "{}", '[{"package": "a"}]', "<<<<<<< HEAD\n[]"])
def test_a_damaged_file_is_named(tmp_path, text):
    (path := tmp_path / "holds.json").write_text(text)
    with pytest.raises(InputError, match=r"holds\.json: the file is damaged"):
        read_holds(path)


@pytest.mark.slow
@pytest.mark.online
def test_every_kind_of_hold_outlasts_an_upgrade_in_every_env(tmp_path, imagebuild):
    (tmp_path / "images").mkdir()
    spec = 'python = "3.10"\n[ray]\nversion = "2.20.0"\n[envs.baked]\npip = ["humanize"]\n'
    (tmp_path / "images/old.toml").write_text(spec)
    project, platform = Project(tmp_path), Platform.of_machine()
    imagebuild(tmp_path, "lock", "--as-of", "2025-05-25").ok()

    # Debian keeps no older release, so one is made up, with a file that the cache has.
    path = project.lock_path("old", platform)
    lock = json.loads(path.read_text())
    cached = next(pin for pin in lock["main"]["conda"] if pin["name"] == "pip")
    lock["debian"]["packages"][-1] |= {"version": "0.1", "sha256": cached["sha256"]}
    path.write_text(json.dumps(lock))
    old = project.read_lock("old", platform)
    units = [SYSTEM, PROGRAM, ("conda", "python"), ("conda", "tk"), ("pip", "grpcio")]
    rest = {"version": "2", "kept": "1", "check": "node", "error": "no"}
    holds = [{"kind": kind, "package": name, **rest} for kind, name in units]
    path.with_name("holds.json").write_text(json.dumps(holds))

    imagebuild(tmp_path, "lock", "--upgrade", "--as-of", "2025-07-01").ok()
    imagebuild(tmp_path, "lock", "--check").ok()
    new = project.read_lock("old", platform)
    before = old.pins()
    moved = {
        (str(key.part), key.name)
        for key, pin in new.pins().items()
        if pin.sha256 != before.get(key, pin).sha256
    }
    assert {("main conda", "setuptools"), ("main pip", "aiohttp"), ("baked pip", "aiohttp")} <= moved
    assert not {name for _, name in moved} & {"python", "tk", "grpcio"}
    assert (new.debian, new.conda) == (old.debian, old.conda)
    assert len(read_holds(path.with_name("holds.json"))) == len(units)

    imagebuild(tmp_path, "lock", "--upgrade-package", "grpcio", "--as-of", "2025-07-01").ok()
    assert project.read_lock("old", platform).main.versions()["grpcio"] != old.main.versions()["grpcio"]
    assert "grpcio" not in [hold.package for hold in read_holds(path.with_name("holds.json"))]
