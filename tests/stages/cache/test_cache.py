import os
import subprocess
import sys

import pytest

from builder.adapters.cache import Cache
from builder.model.platform import Platform
from builder.project import Project
from tests.conftest import REPOSITORY

NEEDED = Project(REPOSITORY).read_lock("ray-serve", Platform.AMD64).installer.sha256
FILES = {f"files/{NEEDED}": 1, f"files/{'a' * 64}": 20, f"blobs/{'b' * 64}": 300, "uv/index/page": 4000}
FILES |= {"scratch/of-a-killed-build/layer": 50_000, "notes.txt": 5}


@pytest.fixture
def cache(tmp_path):
    for name, size in FILES.items():
        (tmp_path / "cache" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "cache" / name).write_bytes(bytes(size))
    return tmp_path / "cache"


@pytest.fixture
def run(imagebuild, cache):
    # Run without an engine, so that the step images of other builds stay.
    env = {"IMAGEBUILD_CACHE_DIR": cache, "DOCKER_HOST": f"unix://{cache}/absent.sock"}
    return lambda *arguments, project=REPOSITORY: imagebuild(project, "cache", *arguments, env=env)


def left(cache):
    return [name for name in FILES if (cache / name).exists()]


def test_prune_removes_what_info_calls_unused(run, cache):
    parts = {
        part["name"]: (part["size"], part["unused"]) for part in run("info", "--json").ok().json["parts"]
    }
    assert (parts["downloads"], parts["layers"], parts["solvers"]) == ((21, 20), (300, 300), (4000, 0))
    assert left(cache) == list(FILES)
    assert run("prune", "--json").ok().json["bytes_freed"] == sum(unused for _, unused in parts.values())
    assert left(cache) == [f"files/{NEEDED}", "uv/index/page", "notes.txt"]


def test_outside_a_project_prune_needs_all_and_still_spares_what_is_not_the_caches(run, cache, tmp_path):
    assert str(cache) in run("info", project=tmp_path).ok().stdout
    assert (run("prune", project=tmp_path).code, left(cache)) == (2, list(FILES))
    run("prune", "--all", project=tmp_path).ok()
    assert left(cache) == ["notes.txt"]


def test_prune_waits_for_a_command_that_has_a_scratch_folder(cache):
    env = os.environ | {"IMAGEBUILD_CACHE_DIR": str(cache), "DOCKER_HOST": f"unix://{cache}/absent.sock"}
    command = [sys.executable, "-m", "builder", "cache", "prune", "--all", "-v"]
    with Cache(cache).scratch() as scratch:
        prune = subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True)
        assert any("waiting for" in line for line in prune.stderr)
        assert scratch.is_dir()
        assert "uv/index/page" in left(cache)
    prune.communicate()
    assert (prune.returncode, left(cache)) == (0, ["notes.txt"])
