"""Where copies land among the files of the layers below."""

import os
import tarfile

import pytest
import tomlkit

from builder.adapters.archive import Entry, folder, symlink
from builder.adapters.cache import Cache
from builder.errors import InputError
from builder.model.building import Compression
from builder.model.plan import Files
from builder.model.platform import Platform
from builder.model.target import Target
from builder.project import Project
from builder.stages.build.app_layer import app_entries
from builder.stages.build.seal import Sealer
from builder.stages.plan.steps import plan_image
from tests.conftest import REPOSITORY
from tests.samples import MINIMAL, write_files

LOWER = [folder("usr/bin"), symlink("bin", "usr/bin"), folder("home/ray", 0o775, 1000), Entry("etc/passwd")]
LOWER += [folder("tmp", 0o1777), folder("gone"), folder("emptied/old"), symlink("loop", "loop")]
UPPER = [Entry(".wh.gone"), Entry("emptied/.wh..wh..opq"), symlink("home/tools", "../bin")]


@pytest.fixture
def app_step(tmp_path):
    def app_step(*copies):
        tables = {"copy": [{"from": f"../{source}", "to": to} for source, to in copies]}
        spec = MINIMAL + tomlkit.dumps(tables | {"runtime": {"workdir": "/srv/work"}})
        files = dict.fromkeys(["a.txt", "root/bin/tool", "root/tmp/new/b", "flat/tmp"], "")
        write_files(tmp_path, files | {"images/a.toml": spec})
        project, lock = Project(tmp_path), Project(REPOSITORY).read_lock("ray-serve", Platform.AMD64)
        return plan_image(
            Target(project.definition("a"), lock, project.build_dir("a", lock.platform))
        ).layers["app"]

    return app_step


@pytest.fixture
def place(app_step, tmp_path):
    def place(*copies):
        sealer = Sealer((cache := Cache(tmp_path / "cache")).blobs, tmp_path, Compression.GZIP)
        below = [sealer.seal("below", Files(name="below"), entries) for entries in (LOWER, UPPER)]
        return {entry.path: entry for entry in app_entries(app_step(*copies), cache, below)}

    return place


def files_in(entries):
    return {path for path, entry in entries.items() if entry.type == tarfile.REGTYPE}


@pytest.mark.parametrize(
    ("to", "path"),
    [
        ("/home/ray", "home/ray/a.txt"),
        ("/bin", "usr/bin/a.txt"),
        ("/home/tools", "usr/bin/a.txt"),
        ("/srv/work", "srv/work/a.txt"),
        ("/srv", "srv/a.txt"),
        ("/new/.", "new/a.txt"),
        ("/etc/imagebuild", "etc/imagebuild/a.txt"),
        ("/etc/passwd", "etc/passwd"),
        ("/gone", "gone"),
        ("/emptied/old", "emptied/old"),
    ],
)
def test_a_file_goes_into_a_folder_that_the_image_has_and_otherwise_takes_the_name(place, to, path):
    assert files_in(place(("a.txt", to))) == {path}


def test_a_file_goes_into_the_folder_of_an_earlier_copy(place):
    assert files_in(place(("flat", "/app"), ("a.txt", "/app"))) == {"app/tmp", "app/a.txt"}


def test_a_folder_is_merged_through_links_and_existing_folders_keep_their_owner_and_mode(place):
    entries = place(("root", "/"), ("flat", "/home/ray"))
    assert files_in(entries) == {"usr/bin/tool", "tmp/new/b", "home/ray/tmp"}
    assert entries["bin"].link == "usr/bin"
    owners = [(entries[path].uid, entries[path].mode) for path in ("tmp", "home/ray", "tmp/new")]
    assert owners == [(0, 0o1777), (1000, 0o775), (1000, 0o755)]


@pytest.mark.parametrize(
    ("copies", "cause"),
    [
        ([("root", "/etc/passwd")], "/etc/passwd is a file"),
        ([("a.txt", "/etc/passwd/a")], "/etc/passwd is a file"),
        ([("a.txt", "/app"), ("root", "/app")], "/app is a file"),
        ([("flat", "/")], "/tmp is a folder"),
        ([("root", "/loop")], "circle"),
    ],
)
def test_a_folder_and_a_file_cannot_replace_each_other(place, copies, cause):
    with pytest.raises(InputError, match=rf"a.toml:\d+: .*{cause}"):
        place(*copies)


def test_only_a_copy_into_a_prefix_depends_on_the_packages(app_step):
    assert [step.name for step in app_step(("a.txt", "/opt/a")).below] == ["system"]
    assert {"conda", "pip-ray"} <= {step.name for step in app_step(("a.txt", "/opt/python")).below}


def test_a_pipe_is_refused_also_after_another_copy(app_step, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="pipe is a socket, a pipe or a device"):
        app_step(("a.txt", "/a"), ("pipe", "/b"))
