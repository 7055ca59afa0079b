"""What `render`, `fetch`, `build` and `push` refuse before they start, and what `list` says of it."""

import shutil

import pytest

from builder.adapters.engine import connect
from builder.model.platform import Platform
from tests.conftest import REPOSITORY
from tests.servers import unanswered_address

HERE = Platform.of_machine()
LOCK = f"lockfiles/ray-serve/{HERE.folder}/lock.json"
SPEC = "images/ray-serve.toml"

FAULTS = {
    "stale": (SPEC, lambda text: f'{text}\n[packages]\npip = ["six"]\n', 1, "the lock is stale", "stale"),
    "cut short": (LOCK, lambda text: text[:5000], 2, "the lock is damaged", "unreadable"),
    "conflict": (
        LOCK,
        lambda text: text.replace("\n", "\n<<<<<<< HEAD\n", 1),
        2,
        "merge conflict",
        "unreadable",
    ),
    "edited": (
        LOCK,
        lambda text: text.replace('"file": "', '"file": "../', 1),
        2,
        "is damaged at",
        "unreadable",
    ),
    "newer": (
        LOCK,
        lambda text: text.replace('"format": ', '"format": 9'),
        2,
        "Upgrade imagebuild",
        "unreadable",
    ),
}


@pytest.fixture
def run(imagebuild, tmp_path):
    """In a copy of this repository's images, with an empty cache."""
    for folder in ("images", "lockfiles"):
        shutil.copytree(REPOSITORY / folder, tmp_path / folder)

    def run(*arguments, **env):
        return imagebuild(tmp_path, *arguments, env={"IMAGEBUILD_CACHE_DIR": tmp_path / "cache"} | env)

    return run


def state(run):
    listed = run("list", "--json").ok().json["images"]
    return {(each["name"], each["platform"]): each["lock"] for each in listed}["ray-serve", HERE]


@pytest.mark.parametrize("command", ["render", pytest.param("build", marks=pytest.mark.engine)])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_lock_is_refused_and_left_as_it_was(run, tmp_path, command, fault):
    file, spoil, code, cause, listed = FAULTS[fault]
    (tmp_path / file).write_text(spoil((tmp_path / file).read_text()))
    before = (tmp_path / LOCK).read_text()
    done = run(command, "--platform", HERE, "--json")
    assert (done.code, cause in done.stderr) == (code, True), done.stderr
    assert done.json["error"]["message"].startswith(LOCK)
    assert (tmp_path / LOCK).read_text() == before
    assert command == "build" or state(run) == listed


def test_locked_refuses_a_missing_lock(run, tmp_path):
    assert state(run) == "current"
    (tmp_path / LOCK).unlink()
    done = run("render", "--locked")
    assert (done.code, "imagebuild lock ray-serve" in done.stderr, state(run)) == (1, True, "missing")


def test_list_shows_a_table_and_an_empty_project_how_to_start(run, tmp_path):
    rows = [line.split() for line in run("list").ok().stdout.splitlines()]
    assert ["ray-torch-cuda", "linux/amd64", "current", "no"] in rows
    assert "imagebuild init" in run("-C", tmp_path / "lockfiles", "list").ok().stdout


def test_with_no_daemon_a_build_that_asks_for_one_says_so_and_render_works(run, tmp_path):
    nobody = {"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"}
    done = run("build", "--engine", "docker", **nobody)
    assert (done.code, done.stderr.splitlines()[0]) == (3, "error: no Docker daemon answers")
    run("render", **nobody).ok()


def test_with_no_network_fetch_names_the_source(run):
    with unanswered_address() as nobody:
        mirrors = {f"IMAGEBUILD_{kind}_MIRROR": f"http://{nobody}" for kind in ("PIP", "CONDA", "DEBIAN")}
        done = run("fetch", "--platform", HERE, **mirrors)
    assert (done.code, nobody in done.stderr) == (3, True)


@pytest.mark.engine
def test_a_platform_that_the_engine_cannot_run_is_refused_if_asked_for_and_else_named(run):
    foreign = next((platform for platform in Platform if not connect().can_run(platform)), None)
    if not foreign:
        pytest.skip("this engine emulates the other platform")
    done = run("build", "--platform", foreign)
    assert (done.code, f"cannot emulate {foreign}" in done.stderr) == (3, True)
    assert f"left out ray-serve ({foreign})" in run("build", "--offline").stderr


def test_push_refuses_an_image_that_is_not_built_and_a_bad_reference(run):
    with unanswered_address() as nobody:
        unbuilt, misspelt = (run("push", "ray-serve", f"{nobody}/{name}") for name in ("serve", "Serve"))
    assert (unbuilt.code, "imagebuild build ray-serve" in unbuilt.stderr) == (1, True)
    assert misspelt.code == 2
