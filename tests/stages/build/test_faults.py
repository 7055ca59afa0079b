"""After each fault, the next build gives the right digest."""

import os
import random
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from builder.adapters.engine import RUN_LABEL, connect
from tests.servers import wait_until
from tests.stages.build import surroundings
from tests.stages.build.conftest import digests, rebuilt

pytestmark = [pytest.mark.engine, pytest.mark.online]

# Enough bytecode that its build can be caught in the middle.
LAYER = "pip-numpy"


@pytest.fixture
def unfinished(serve, serve_image):
    """One step has to be built again."""
    serve.cache.blobs.path(digests(serve_image)[LAYER]).unlink()
    shutil.rmtree(serve.cache.root / "records/blobs")
    return serve


def containers_of(process):
    listed = connect().api.containers(all=True, filters={"label": RUN_LABEL})
    return [each["Id"] for each in listed if f":{process.pid}:" in each["Labels"][RUN_LABEL]]


def leftovers(copy):
    return list(copy.cache.folder("scratch").iterdir())


def damage(path, *, unseen=False):
    """With `unseen`, the damage keeps the file's size and mtime, as bit rot does."""
    content, before = bytearray(path.read_bytes() or b" "), path.stat()
    content[len(content) // 2] ^= 0xFF
    path.unlink()
    path.write_bytes(content)
    if unseen:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=lambda number: number.name)
def test_a_build_that_is_killed_in_the_middle(unfinished, serve_image, number):
    with subprocess.Popen(
        [sys.executable, "-m", "builder", "build", "--no-load", "--engine", "docker"],
        cwd=unfinished.root,
        env=os.environ | {"IMAGEBUILD_CACHE_DIR": str(unfinished.cache.root)},
        stderr=subprocess.PIPE,
        text=True,
    ) as build:
        wait_until(lambda: containers_of(build) or build.poll() is not None)
        build.send_signal(number)
        assert "Traceback" not in build.stderr.read()
    assert build.returncode != 0
    assert bool(containers_of(build) + leftovers(unfinished)) == (number == signal.SIGKILL)
    assert unfinished.build("--engine", "docker")["digest"] == serve_image["digest"]
    assert containers_of(build) + leftovers(unfinished) == []


# A command whose workers spend all their time on creating and removing containers.
CHURN = """
import sys
from concurrent.futures import ThreadPoolExecutor
from builder.adapters.engine import connect
from builder.cli.signals import ending_on_signals

def churn(_):
    while True:
        with connect().container(sys.argv[1], ["sleep", "60"]):
            print(flush=True)

with ending_on_signals(), ThreadPoolExecutor(4) as pool:
    list(pool.map(churn, range(4)))
"""


@pytest.mark.parametrize("started", [1, 4, 5])
def test_a_signal_leaves_no_container_that_was_being_created_or_removed(serve_image, started):
    command = [sys.executable, "-c", CHURN, serve_image["tag"]]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as churn:
        churn.stdout.read(started)
        churn.terminate()
        churn.stdout.read()
    assert (churn.returncode, containers_of(churn)) == (130, [])


def test_two_builds_at_once_on_one_cache(unfinished, serve_image):
    with ThreadPoolExecutor(2) as pool:
        builds = [pool.submit(unfinished.build) for _ in range(2)]
    assert [build.result()["digest"] for build in builds] == [serve_image["digest"]] * 2
    assert leftovers(unfinished) == []


def test_a_damaged_layer_download_bytecode_and_record_are_made_again(serve, serve_image):
    layers = digests(serve_image)
    wheel = next(package for package in serve.lock.main.pip if f"pip-{package.name}" == LAYER)
    damage(serve.cache.blobs.path(layers[LAYER]))
    damage(serve.cache.files.path(wheel.sha256), unseen=True)
    for bytecode in serve.cache.folder("blobs").iterdir():
        if f"sha256:{bytecode.name}" not in layers.values():
            damage(bytecode, unseen=True)
    for record in (serve.cache.root / "records/stages").iterdir():
        if layers["lock"] in record.read_text():
            damage(record)
    image = serve.build()
    assert (rebuilt(image), image["digest"]) == ([LAYER, "lock"], serve_image["digest"])


def test_a_layer_that_rotted_unseen_is_found_when_it_is_loaded(serve, tmp_path):
    serve.rename("test-rot")
    serve.set(copy=[{"from": "../app", "to": "/app"}])
    serve.write({"app/folder": str(tmp_path)})
    good = serve.build()
    damage(serve.cache.blobs.path(digests(good)["app"]), unseen=True)
    image = serve.run("build", "--json").ok().json["images"][0]
    connect().remove_image(image["tag"])
    assert (rebuilt(image), image["digest"]) == (["app"], good["digest"])


@pytest.mark.slow
def test_a_rotten_layer_that_a_step_would_run_on_is_made_again(serve):
    serve.set(copy=[{"from": "../images", "to": "/app"}], run=[{"command": "cat /app/*.yml > /etc/read"}])
    good = serve.build("--engine", "none")
    damage(serve.cache.blobs.path(digests(good)["settings"]), unseen=True)
    serve.cache.blobs.path(digests(good)["run-1"]).unlink()
    image = serve.build("--engine", "none")
    assert (rebuilt(image), image["digest"]) == (["settings", "run-1"], good["digest"])


def test_too_little_disk_is_found_before_the_build_with_the_figure(unfinished):
    done = unfinished.run("build", "--no-load", wrapper=surroundings.small_disk(unfinished.cache.root, 5))
    assert (done.code, "this build needs about" in done.stderr) == (3, True), done.stderr


def test_a_disk_that_fills_up_in_the_middle(serve):
    serve.set(copy=[{"from": "../noise", "to": "/noise"}])
    (serve.root / "noise").write_bytes(random.Random(0).randbytes(8 << 20))
    expected = serve.build()
    serve.cache.blobs.path(digests(expected)["app"]).unlink()
    done = serve.run("build", "--no-load", wrapper=surroundings.small_disk(serve.cache.root, 5))
    assert (done.code, "No space left on device" in done.stderr) == (3, True), done.stderr
    assert serve.build()["digest"] == expected["digest"]


def test_offline_a_missing_download_is_named(unfinished):
    wheel = next(package for package in unfinished.lock.main.pip if f"pip-{package.name}" == LAYER)
    unfinished.cache.files.path(wheel.sha256).unlink()
    done = unfinished.run("build", "--no-load", "--offline")
    assert (done.code, wheel.file in done.stderr) == (3, True)


@pytest.mark.slow
def test_a_run_command_that_fails_is_shown_with_its_line_and_output(serve):
    serve.set(run=[{"command": "echo the reason; false | true"}])
    done = serve.run("build", "--no-load")
    assert done.code == 1
    assert "images/ray-serve.toml:" in done.stderr
    assert "this [[run]] command exited with 1:\n  the reason" in done.stderr
    assert leftovers(serve) == []
