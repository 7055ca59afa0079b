import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from builder import pipeline
from builder.adapters.settings import load_settings
from builder.errors import InputError, RefusedError
from builder.model.platform import Platform
from builder.project import Project, Selection
from builder.project.staleness import checksums
from builder.stages.bundle.format import Member
from tests.conftest import REPOSITORY
from tests.samples import MINIMAL, write_files

SPEC = """\
extends = "_base.toml"
platforms = ["linux/amd64"]
packages.pip-files = ["../r.txt"]
copy = [{ from = "../app", to = "/app" }]
"""
FILES = {
    "images/a.toml": SPEC,
    "images/_base.toml": MINIMAL,
    "r.txt": "-r more.txt\n./lib",
    "more.txt": "six",
    "lib/pyproject.toml": '[project]\nname = "lib"',
    "lib/lib.py": "",
    "app/run.sh": "echo",
    "app/é.txt": "text",
    "app/.dockerignore": "*.key",
    "lockfiles/a/linux-amd64/holds.json": "{}",
    "lockfiles/a/linux-amd64/metadata.json": "{}",
}
CONTENT = b"a locked file " * 50
SHA256 = hashlib.sha256(CONTENT).hexdigest()


def project_in(root):
    root.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IMAGEBUILD_CACHE_DIR", f"{root}-cache")
        return Project(root, load_settings())


def make_project(root):
    """It has a real lock's shape, in which every file has the same small content."""
    project = project_in(root)
    write_files(root, FILES | {"app/secret.key": "hunter2", "unrelated.txt": ""})
    (root / "app/run.sh").chmod(0o700)
    (root / "app/link").symlink_to("run.sh")
    (root / "app/empty").mkdir()
    text = (REPOSITORY / "lockfiles/ray-serve/linux-amd64/lock.json").read_text()
    lock = json.loads(
        re.sub(r'"size": \d+, "sha256": "\w+"', f'"size": {len(CONTENT)}, "sha256": "{SHA256}"', text)
    )
    lock |= {"inputs": checksums(project.definition("a")), "envs": {}, "conda": []}
    lock |= {"main": {"conda": [], "pip": []}, "debian": {"release": "bookworm", "packages": []}}
    project.lock_path("a", Platform.AMD64).write_text(json.dumps(lock))
    write_files(project.cache.files.folder, {SHA256: CONTENT})
    return project


def export(project):
    return pipeline.bundle_export(project, Selection(), project.root.with_suffix(".tar"))


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return export(make_project(tmp_path_factory.mktemp("bundle") / "project")).file


@pytest.fixture
def empty(tmp_path):
    return project_in(tmp_path / "empty")


def rewritten(bundle, path, extra=(), **manifest_keys):
    """The bundle with more members, which its manifest lists too."""
    with tarfile.open(bundle) as old, tarfile.open(path, "w") as new:
        first, *rest = old.getmembers()
        manifest = json.load(old.extractfile(first)) | manifest_keys
        manifest["members"] += [member.model_dump() for member in extra]
        text = json.dumps(manifest).encode()
        new.addfile(Member(name=first.name, size=len(text)).header(), io.BytesIO(text))
        for info in rest:
            new.addfile(info, old.extractfile(info) if info.isfile() else None)
        for member in extra:
            new.addfile(member.header())
    return path


def test_a_bundle_brings_all_that_a_build_reads_and_nothing_else(bundle, empty):
    report = pipeline.bundle_import(empty, bundle)
    assert report.sha256 == hashlib.sha256(bundle.read_bytes()).hexdigest()
    files = {str(path.relative_to(empty.root)) for path in empty.root.rglob("*") if path.is_file()}
    assert files == {*FILES, "app/link", "lockfiles/a/linux-amd64/lock.json"}
    assert os.readlink(empty.root / "app/link") == "run.sh"
    assert os.access(empty.root / "app/run.sh", os.X_OK)
    assert (empty.root / "app/empty").is_dir()
    assert empty.cache.files.verify(SHA256)
    # The lock is current there, and another folder and other times give the same bytes.
    assert export(empty).sha256 == report.sha256


def test_a_file_that_differs_is_replaced_only_on_request(bundle, empty):
    write_files(empty.root, {"r.txt": "mine"})
    with pytest.raises(RefusedError, match=r"r\.txt"):
        pipeline.bundle_import(empty, bundle)
    assert [path.name for path in empty.root.iterdir()] == ["r.txt"]
    assert empty.cache.files.has(SHA256)
    pipeline.bundle_import(empty, bundle, overwrite=True)
    assert (empty.root / "r.txt").read_text() == FILES["r.txt"]
    pipeline.bundle_import(empty, bundle)


@given(st.data())
def test_a_cut_or_a_flipped_bit_is_refused_or_changes_nothing(bundle, tmp_path_factory, data):
    whole = bundle.read_bytes()
    at = data.draw(st.integers(0, len(whole.rstrip(b"\0")) - 1))
    rest = data.draw(st.sampled_from([b"", bytes([whole[at] ^ 4]) + whole[at + 1 :]]))
    project = project_in(tmp_path_factory.mktemp("damaged") / "project")
    (damaged := project.root.with_name("damaged.tar")).write_bytes(whole[:at] + rest)
    try:
        pipeline.bundle_import(project, damaged)
    except InputError:
        assert not list(project.root.iterdir())
    else:
        assert export(project).file.read_bytes() == whole


NOTHING = hashlib.sha256().hexdigest()


@pytest.mark.parametrize(
    "members",
    [
        [Member(name="project/../outside", sha256=NOTHING)],
        [Member(name="project//outside", sha256=NOTHING)],
        [Member(name="files/../outside", sha256=NOTHING)],
        [Member(name="project/.git/config", sha256=NOTHING)],
        [Member(name="project/a", kind="link", link="..")],
        [Member(name="project/a", kind="link", link="/outside")],
        [Member(name="project/a", kind="link", link="."), Member(name="project/b", kind="link", link="a/..")],
        [Member(name="project/a", kind="link", link="."), Member(name="project/a/b", kind="link", link="..")],
    ],
)
def test_a_path_that_points_outside_is_refused(bundle, empty, tmp_path, members):
    with pytest.raises(InputError, match="points outside"):
        pipeline.bundle_import(empty, rewritten(bundle, tmp_path / "bad.tar", members))
    assert not list(empty.root.iterdir())
    assert not (tmp_path / "outside").exists()


def test_nothing_is_written_through_a_link_of_the_project(bundle, empty, tmp_path):
    (tmp_path / "outside").mkdir()
    (empty.root / "app").symlink_to(tmp_path / "outside")
    with pytest.raises(InputError, match="through a link"):
        pipeline.bundle_import(empty, bundle, overwrite=True)
    assert not list((tmp_path / "outside").iterdir())


def test_a_newer_format_asks_for_an_upgrade(bundle, empty, tmp_path):
    with pytest.raises(InputError, match="has format 2"):
        pipeline.bundle_import(empty, rewritten(bundle, tmp_path / "new.tar", format=2, unknown=1))


def test_what_lies_outside_the_project_is_named(tmp_path):
    project = make_project(tmp_path / "project")
    (project.root / "app/out").symlink_to("/etc")
    assert export(project).left_out == [project.root / "app/out"]


def test_the_commands_report_in_json_and_replace_no_other_file(imagebuild, tmp_path):
    project = make_project(tmp_path / "project")
    env = {"IMAGEBUILD_CACHE_DIR": project.cache.root}
    assert imagebuild(project.root, "bundle", "export", "-o", "r.txt", env=env).code == 2
    assert (project.root / "r.txt").read_text() == FILES["r.txt"]
    wrote = imagebuild(project.root, "bundle", "export", "a", "--json", env=env).ok().json
    assert wrote["images"] == [{"name": "a", "platform": "linux/amd64"}]
    assert imagebuild(project.root, "bundle", "import", wrote["file"], "--json", env=env).ok().json == wrote


@pytest.mark.slow
@pytest.mark.online
@pytest.mark.engine
def test_a_bundle_builds_the_same_digest_with_an_empty_cache_and_no_network(
    imagebuild, serve_project, serve_image, tmp_path
):
    offline = ["unshare", "--net", "--map-current-user"]
    if not shutil.which("unshare") or subprocess.run([*offline, "true"], check=False).returncode:
        pytest.skip("unshare cannot take the network away here")
    chosen, file = ["ray-serve", "--platform", Platform.of_machine()], tmp_path / "serve.tar"
    imagebuild(serve_project, "bundle", "export", *chosen, "-o", file).ok()
    there = project_in(tmp_path / "there")
    options = {"env": {"IMAGEBUILD_CACHE_DIR": there.cache.root}, "wrapper": offline}
    imagebuild(there.root, "bundle", "import", file, **options).ok()
    built = imagebuild(there.root, "build", *chosen, "--no-cache", "--no-load", "--json", **options)
    assert built.ok().json["images"][0]["digest"] == serve_image["digest"]
