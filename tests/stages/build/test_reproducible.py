"""The same spec, lock and app files give the same digest."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from builder.adapters.archive import Entry, Inline
from builder.adapters.cache import Cache
from builder.model.building import Compression, Difference
from builder.model.oci import Image
from builder.model.plan import Commands, Plan, UserCommand
from builder.stages.build.compare import differences
from builder.stages.build.seal import Sealer
from tests.servers import program, wait_until
from tests.stages.build import surroundings
from tests.stages.build.conftest import PLATFORM, SAMPLE, Copy, digests, rebuilt, write_sample


@pytest.mark.engine
@pytest.mark.online
@pytest.mark.parametrize("machine", ["this", pytest.param("one core next year", marks=pytest.mark.slow)])
def test_a_cold_offline_build_in_the_engine_and_other_surroundings_gives_the_same_digest(
    serve_project, serve_image, tmp_path, machine
):
    other = () if machine == "this" else (*surroundings.one_core(), *surroundings.next_year())
    copy = Copy.of(serve_project, tmp_path / "an other földer")
    copy.move_to_own_cache()
    image = copy.build(
        *("--offline", "--no-cache", "--engine", "docker"),
        env={"TZ": "KIRITIMATI-14", **surroundings.ASCII_LOCALE},
        wrapper=(*surroundings.no_network(), *surroundings.umask("077"), *other),
    )
    assert rebuilt(image) == list(digests(image))
    assert digests(image) == digests(serve_image)
    assert (image["id"], image["digest"]) == (serve_image["id"], serve_image["digest"])


@pytest.mark.engine
@pytest.mark.online
@pytest.mark.slow
def test_two_checkouts_of_an_app_give_the_same_digest(serve):
    serve.set(copy=[{"from": "../app", "to": "/home/ray/app"}])
    serve.write({"app/ü/é.py": "pass\n", "app/a.py": ""})
    first = serve.build()
    (serve.cache.blobs.path(digests(first)["app"])).unlink()
    serve.write({"app/__pycache__/a.pyc": "", "app/.git/HEAD": ""})
    for path in (serve.root / "app").rglob("*"):
        path.chmod(path.stat().st_mode & 0o700)
        os.utime(path, (1, 1))
    wrapper = (*surroundings.umask("077"), *surroundings.one_core(), *surroundings.next_year())
    second = serve.build(env=surroundings.ASCII_LOCALE, wrapper=wrapper)
    assert digests(second) == digests(first)
    assert (rebuilt(second), second["digest"]) == (["app"], first["digest"])


def test_each_file_on_which_two_builds_disagree_is_named(tmp_path):
    step = Commands(name="run-1", commands=(UserCommand(("date",), "images/a.toml:9"),))
    blobs = Cache(tmp_path).blobs
    sealer = Sealer(blobs, tmp_path, Compression.GZIP)
    first, second = (
        Image(PLATFORM, b"", (sealer.seal(step.name, step, [Entry("same"), *entries]),))
        for entries in (
            [Entry("etc/date", Inline(b"1")), Entry("etc/key", mode=0o600), Entry("etc/once")],
            [Entry("etc/date", Inline(b"2")), Entry("etc/key", mode=0o644)],
        )
    )
    assert differences(blobs, Plan(PLATFORM, {step.name: step}, {}), first, second) == [
        Difference("run-1", "/etc/date", "differs in its content", "images/a.toml:9"),
        Difference("run-1", "/etc/key", "differs in its mode", "images/a.toml:9"),
        Difference("run-1", "/etc/once", "is in only one of the builds", "images/a.toml:9"),
    ]


@pytest.mark.slow
@pytest.mark.engine
@pytest.mark.online
def test_check_reproducible_names_the_one_file_and_the_command_that_break_the_promise(
    serve_project, tmp_path
):
    """So apt packages, the sdist, certificates and the other command all came out the same twice."""
    copy = write_sample(serve_project, tmp_path / "project")
    copy.set(run=[{"command": SAMPLE["run"][0]["command"] + "date +%s%N > /etc/built-at\n"}])
    copy.move_to_own_cache()
    done = copy.run("build", "--check-reproducible", "--no-load", "--json")
    assert done.code == 1, done.stderr
    (found,) = done.json["images"][0]["differences"]
    assert (found["path"], found["what"]) == ("/etc/built-at", "differs in its content")
    file, line = found["written_at"].split(":")
    assert (copy.root / file).read_text().split("\n")[int(line) - 1].startswith("command")


@pytest.fixture
def podman():
    """The address of a Podman that has its own storage, and no image."""
    # Podman refuses a runroot of more than 50 characters, which pytest's own folders exceed.
    folder = Path(tempfile.mkdtemp())
    socket = folder / "socket"
    command = [program("podman"), f"--runtime={program('runc')}", "--cgroup-manager=cgroupfs"]
    command += [f"--{name}={folder / name}" for name in ("root", "runroot", "tmpdir")]
    # By default Podman raises these limits, which a host that is itself a container may not allow.
    (config := folder / "containers.conf").write_text(
        '[containers]\ndefault_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]\n'
    )
    serve = [*command, "system", "service", "--time=0", f"unix://{socket}"]
    with subprocess.Popen(serve, env=os.environ | {"CONTAINERS_CONF": str(config)}) as service:
        try:
            wait_until(lambda: socket.exists() or service.poll() is not None)
            yield f"unix://{socket}"
        finally:
            service.terminate()
    subprocess.run([*command, "rmi", "--all", "--force"], capture_output=True)
    shutil.rmtree(folder, ignore_errors=True)


@pytest.mark.slow
@pytest.mark.engine
@pytest.mark.online
def test_podman_gives_dockers_digest(sample, podman, tmp_path):
    expected = sample.build()
    copy = Copy(sample.root, sample.name, sample.cache)
    copy.move_to_own_cache()
    image = (
        copy.run("build", "--json", "--engine", "docker", env={"DOCKER_HOST": podman}).ok().json["images"][0]
    )
    assert rebuilt(image) == list(digests(image))
    assert digests(image) == digests(expected)
    assert (image["id"], image["digest"]) == (expected["id"], expected["digest"])
