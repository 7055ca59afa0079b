"""Every route gives the same image, with no engine as with one."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from builder.adapters.cache import Cache
from tests.conftest import run_imagebuild
from tests.servers import running_registry, wait_until
from tests.stages.build import surroundings
from tests.stages.build.conftest import SAMPLE, Copy, digests, rebuilt
from tests.stages.publish.test_publish import read_back

NO_ENGINE = {"DOCKER_HOST": "unix:///absent.sock"}
ROUTE_OF = {"root": "namespaces", "an ordinary user": "namespaces", "a pod": "chroot"}


@pytest.fixture
def home():
    """pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def set_up(who, source, home):
    """A copy of the project, with a cache that has only its downloads, and the way to run as `who`."""
    shutil.copytree(source.root, home / "project", symlinks=True, ignore=shutil.ignore_patterns("build"))
    copy = Copy(home / "project", source.name, Cache(home / "cache"))
    for file in copy.lock.files():
        shutil.copy2(source.cache.files.path(file.sha256), copy.cache.folder("files"))
    if who == "an ordinary user":
        return copy, surroundings.as_nobody(home)
    return copy, surroundings.as_in_a_pod() if who == "a pod" else ()


def left_by(copy):
    """The processes, mounts and folders of builds with this cache."""
    scratch = copy.cache.root / "scratch"
    mounts = [line for line in Path("/proc/mounts").read_text().splitlines() if str(scratch) in line]
    return processes_of(copy) + mounts + list(scratch.iterdir())


def processes_of(copy):
    """The launchers, which name the cache, and the steps, which name their work folder."""
    found = []
    for process in psutil.process_iter(["cmdline", "status"]):
        if process.info["status"] != psutil.STATUS_ZOMBIE and any(
            str(copy.cache.root) in word for word in process.info["cmdline"] or ()
        ):
            found.append(process)
    return found


@pytest.mark.online
@pytest.mark.engine
@pytest.mark.parametrize("who", [pytest.param("an ordinary user", marks=pytest.mark.slow), "a pod"])
def test_with_no_engine_the_demo_is_built_and_pushed_with_the_same_digest(
    serve, serve_image, who, home, tmp_path
):
    copy, wrapper = set_up(who, serve, home)
    with running_registry(tmp_path / "registry") as registry:
        arguments = ("build", "--json", "-v", "--push", f"{registry}/serve")
        done = copy.run(*arguments, env=NO_ENGINE, wrapper=wrapper).ok()
        assert read_back(f"docker://{registry}/serve", tmp_path) == serve_image["digest"]
    (image,) = done.json["images"]
    assert (rebuilt(image), image["tag"]) == (list(digests(serve_image)), None)
    assert image["reference"] == f"{registry}/serve@{serve_image['digest']}"
    assert "will not be loaded into an engine: no Docker daemon answers" in done.stderr
    assert ("allows only chroot" in done.stderr) == (ROUTE_OF[who] == "chroot")
    assert left_by(copy) == []


@pytest.mark.slow
@pytest.mark.online
@pytest.mark.engine
@pytest.mark.parametrize("who", ROUTE_OF)
def test_sdists_apt_packages_and_commands_come_out_as_in_the_engine(sample, who, home):
    # In a chroot there is no /sys to list.
    shutil.copytree(sample.root, home / "source", symlinks=True, ignore=shutil.ignore_patterns("build"))
    source = Copy(home / "source", sample.name, sample.cache)
    spec = source.root / f"images/{source.name}.toml"
    spec.write_text(spec.read_text().replace("ls /sys/class/net", "id"))
    # Its install script adds a group, for which it opens a netlink socket.
    source.set(packages=SAMPLE["packages"] | {"apt": ["file", "openssh-client"]})
    source.run("lock").ok()
    expected = source.build("--engine", "docker")
    copy, wrapper = set_up(who, source, home)
    image = copy.build("--engine", "none", "--offline", wrapper=wrapper)
    assert (digests(image), image["digest"]) == (digests(expected), expected["digest"])


@pytest.mark.online
@pytest.mark.engine
@pytest.mark.parametrize(
    ("who", "number", "during"),
    [
        ("root", signal.SIGTERM, "install-debian.sh"),
        ("an ordinary user", signal.SIGKILL, "--configure"),
        ("a pod", signal.SIGKILL, "install-conda.sh"),
    ],
)
def test_a_killed_build_leaves_no_process_or_mount(serve, who, number, during, home):
    copy, wrapper = set_up(who, serve, home)
    with subprocess.Popen(
        [*wrapper, sys.executable, "-m", "builder", "build", "--engine", "none"],
        cwd=copy.root,
        env=os.environ | {"IMAGEBUILD_CACHE_DIR": str(copy.cache.root)},
        stderr=subprocess.PIPE,
        text=True,
    ) as build:
        started = []

        def is_there():
            assert build.poll() is None, build.stderr.read()
            started[:] = psutil.Process(build.pid).children(recursive=True)
            return any(during in " ".join(each.as_dict(["cmdline"])["cmdline"] or ()) for each in started)

        wait_until(lambda: _unless_gone(is_there))
        build.send_signal(number)
        assert "Traceback" not in build.stderr.read()
    wait_until(lambda: not processes_of(copy) and not any(map(_is_alive, started)))
    assert bool(left_by(copy)) == (number == signal.SIGKILL)
    # Any command that needs a scratch folder removes the old ones, whoever owns their files.
    copy.run("cache", "prune", env=NO_ENGINE, wrapper=wrapper).ok()
    assert left_by(copy) == []


def _unless_gone(ask):
    try:
        return ask()
    except psutil.NoSuchProcess:
        return False


def _is_alive(process):
    return _unless_gone(lambda: process.is_running() and process.status() != psutil.STATUS_ZOMBIE)


def test_where_no_route_works_each_says_why(home):
    (home / "images").mkdir()
    wrapper = surroundings.as_nobody(home, subordinate_ids=False)
    env = NO_ENGINE | {"IMAGEBUILD_CACHE_DIR": home / "cache", "IMAGEBUILD_ENGINE": "none"}
    env |= {f"IMAGEBUILD_{kind}_MIRROR": "file:///absent" for kind in ("PIP", "CONDA", "DEBIAN")}
    done = run_imagebuild(home, "doctor", "--json", env=env, wrapper=wrapper)
    checks = {check["id"]: check for check in done.json["checks"]}
    assert [checks[name]["status"] for name in ("engine", "namespaces", "chroot")] == ["failed"] * 3
    assert "/etc/subuid gives nobody no range" in checks["namespaces"]["detail"]
    assert "usermod --add-subuids" in checks["namespaces"]["remedy"]
    assert checks["chroot"]["detail"] == "only root may use chroot"


def test_an_unknown_engine_is_refused_with_the_choices(imagebuild, tmp_path):
    done = imagebuild(tmp_path, "list", env={"IMAGEBUILD_ENGINE": "podman"})
    assert done.code == 2
    assert "IMAGEBUILD_ENGINE cannot be 'podman'" in done.stderr
    assert "auto, docker, none" in done.stderr
