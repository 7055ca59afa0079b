"""`ray-serve` with everything left out, beside the whole image."""

import json
from contextlib import contextmanager

import pytest

from builder.adapters.engine import connect
from tests.stages.build.conftest import Copy
from tests.stages.build.test_dockerfile import assert_plain_build_matches

pytestmark = [pytest.mark.engine, pytest.mark.online]

ALL = ["conda", "ray-java", "debug-symbols"]
NO_ENGINE = {"DOCKER_HOST": "unix:///nonexistent"}

# Prints each file whose hash is not the one that its package recorded.
ALTERED = """
import base64, hashlib, importlib.metadata, json, pathlib, sys
prefix, checked = pathlib.Path(sys.prefix), 0
def check(path, wanted):
    global checked
    checked += 1
    if hashlib.sha256(path.read_bytes()).digest() != wanted:
        print(path)
for record in prefix.glob("conda-meta/*.json"):
    for about in json.loads(record.read_bytes())["paths_data"]["paths"]:
        if about["path_type"] == "hardlink" and not about["_path"].endswith(".pyc"):
            check(prefix / about["_path"], bytes.fromhex(about["sha256_in_prefix"]))
for package in importlib.metadata.distributions():
    for file in package.files if package.read_text("INSTALLER") == "imagebuild\\n" else ():
        if file.hash:
            check(file.locate(), base64.urlsafe_b64decode(file.hash.value + "="))
assert checked > 5000
"""
SPIED_ON = "import time\ndef waiting_here():\n    time.sleep(1)\nwaiting_here()"


@contextmanager
def built(serve_project, root, name, **keys):
    project = Copy.of(serve_project, root)
    project.rename(name)
    project.set(**{"leave-out": ALL}, **keys)
    project.run("lock").ok()
    project.image = project.run("build", "--json").ok().json["images"][0]
    try:
        yield project
    finally:
        connect().remove_image(project.image["tag"])


@pytest.fixture(scope="module")
def slim(serve_project, serve_image, tmp_path_factory):
    with built(serve_project, tmp_path_factory.mktemp("slim"), "test-slim") as project:
        yield project


def said(container, *command):
    done = container.run(command)
    assert done.code == 0, done.tail()
    return done.stdout


def test_size_foretells_the_saving_with_no_engine(slim, serve_project, serve_image, imagebuild):
    (whole,) = imagebuild(serve_project, "size", "ray-serve", "--json", env=NO_ENGINE).ok().json["images"]
    assert whole["packed"] == sum(layer["size"] for layer in serve_image["layers"])
    assert [each["name"] for each in whole["could_go"]] == ALL
    assert (whole["packages"][0]["name"], whole["packages"][0]["kind"]) == ("ray", "pip")
    assert next(p["unpacked"] for p in whole["packages"] if p["kind"] == "other") < whole["unpacked"] / 100
    packed = sum(layer["size"] for layer in slim.image["layers"])
    assert whole["packed"] - packed == pytest.approx(
        sum(each["packed"] for each in whole["could_go"]), rel=0.05
    )
    assert packed < 0.65 * whole["packed"]


def test_ray_runs_a_task_in_a_baked_env(slim):
    slim.run("verify", "--check=conda", "--require=conda").ok()


def test_py_spy_reads_the_stripped_python_and_every_record_is_true(slim):
    with connect().container(slim.image["tag"], ["sleep", "infinity"]) as container:
        assert said(container, "find", "/opt", "-name", "ray_dist.jar", "-o", "-name", "libmamba*") == ""
        for prefix in ("/opt/python", "/opt/conda/envs/minimal-example"):
            assert said(container, f"{prefix}/bin/python", "-c", ALTERED) == ""
        spy = ["py-spy", "record", "--idle", "--nonblocking", "--format=raw", "--output=/tmp/stacks"]
        container.run([*spy, "--", "python", "-c", SPIED_ON])
        assert "waiting_here" in said(container, "cat", "/tmp/stacks")


@pytest.mark.slow
def test_it_passes_every_check_also_without_its_spec(slim):
    slim.run("verify", "--require=conda").ok()
    slim.run("verify", "--image", slim.image["tag"], "--check=shell", "--check=requirements").ok()


@pytest.mark.slow
def test_a_plain_docker_build_gives_the_same_files(slim):
    slim.run("fetch").ok()
    assert_plain_build_matches("docker", slim.context, slim.image["tag"])


@pytest.mark.slow
def test_the_engine_gives_the_same_digest_as_no_engine(slim):
    digests = [slim.build("--no-cache", "--engine", engine)["digest"] for engine in ("docker", "none")]
    assert digests == [slim.image["digest"]] * 2


@pytest.mark.slow
def test_with_no_baked_env_nothing_of_conda_stays_but_the_activation_variables(serve_project, tmp_path):
    keys = {"envs": {}, "packages": {"conda": ["libxml2"]}}
    with built(serve_project, tmp_path, "test-no-conda", **keys) as project:
        with connect().container(project.image["tag"], ["sleep", "infinity"]) as container:
            assert said(container, "ls", "/opt") == "python\n"
            dump = "import json, os; print(json.dumps(dict(os.environ)))"
            done = container.run(["bash", "-lic", f"! command -v conda && python -c '{dump}'"])
        assert "conda" not in done.stderr
        assert "/opt/python/etc/xml/catalog" in json.loads(done.stdout)["XML_CATALOG_FILES"]
        project.run("verify", "--check=shell", "--check=node", "--check=clashes").ok()
