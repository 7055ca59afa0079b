"""What a release stored opens, whole, in every later one."""

import json
import os
import shutil
import tarfile
import tomllib
from dataclasses import asdict

import pytest

from builder import pipeline
from builder.model.locking import LockOptions
from builder.model.platform import Platform
from builder.project import Project, Selection
from builder.project.holds_file import read_holds, write_holds
from tests.released.releases import RELEASES
from tests.surroundings import own_home  # noqa: F401

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)

BUNDLED = Selection(["full", "on-base"])


def leaves(value, path=()):
    """Each plain value with its place. Positions in lists are left out, since `extends` shifts them."""
    if isinstance(value, dict):
        return {leaf for key, item in value.items() for leaf in leaves(item, (*path, key))}
    if isinstance(value, list):
        return {leaf for item in value for leaf in leaves(item, path)}
    return {(path, str(value))}


def contents(root):
    return {
        path.relative_to(root): os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes(), os.access(path, os.X_OK))
        for path in root.rglob("*")
        if not path.is_dir()
    }


def test_every_value_of_a_spec_is_read(release):
    project = Project(release / "project")
    for name in project.names():
        definition = project.definition(name)
        read = leaves(definition.spec.model_dump(mode="json", by_alias=True))
        for path in (definition.path, *definition.parents):
            written = leaves(tomllib.loads(path.read_text()))
            # A channel's bare name is short for a table.
            assert {
                (keys, text) for keys, text in written - read if ((*keys, "name"), text) not in read
            } == set()


def test_the_files_that_a_spec_names_are_read(release):
    envs = Project(release / "project").definition("full").envs
    assert {each.text for each in envs["main"].pip} >= {"humanize>=4", "six"}
    assert [(each.name, each.version) for each in envs["main"].folders] == [("lib", "1.2")]
    assert [each.text for each in envs["scoring"].conda] == ["ffmpeg", "pyyaml"]
    assert envs["scoring"].variables == {"POINTS": "10"}


def test_a_lock_is_still_current_and_is_written_back_byte_for_byte(release):
    project = Project(release / "project")
    states = {
        each.name: each.lock for each in pipeline.list_images(project) if each.platform is Platform.AMD64
    }
    assert states == {"full": "current", "on-base": "current", "ray-serve": "current"}
    for name in states:
        written = project.lock_path(name, Platform.AMD64).read_text()
        assert project.read_lock(name, Platform.AMD64).to_json() == written
    assert [each.written for each in pipeline.lock(project, BUNDLED, LockOptions(check=True))] == [False] * 2


def test_holds_are_read_whole_and_written_back_byte_for_byte(release, tmp_path):
    path = release / "project/lockfiles/full/linux-amd64/holds.json"
    holds = read_holds(path)
    for stored, hold in zip(json.loads(path.read_bytes()), holds, strict=True):
        assert stored.items() <= asdict(hold).items()
    write_holds(tmp_path / "holds.json", holds)
    assert (tmp_path / "holds.json").read_bytes() == path.read_bytes()


def test_a_bundle_gives_its_project_and_every_locked_file(release, tmp_path):
    (root := tmp_path / "site").mkdir()
    project = Project(root)
    report = pipeline.bundle_import(project, release / "bundle.tar")
    with tarfile.open(release / "bundle.tar") as bundle:
        assert report.locked_files + report.project_files == len(bundle.getnames()) - 1
    expected = shutil.copytree(
        release / "project",
        tmp_path / "expected",
        symlinks=True,
        ignore=shutil.ignore_patterns("ray-serve*", "minimal-example.yml", "__pycache__"),
    )
    assert contents(root) == contents(expected)
    files = [file for each in pipeline.render(project, BUNDLED, locked=True) for file in each.lock.files()]
    assert {file.sha256 for file in files if project.cache.files.verify(file.sha256)} == {
        file.sha256 for file in files
    }
    assert len({file.sha256 for file in files}) == report.locked_files


def test_no_stored_lock_names_a_host(release):
    stored = [path for path in (release / "project/lockfiles").rglob("*") if path.is_file()]
    assert stored
    assert [path for path in stored if "://" in path.read_text()] == []
