"""What surrounds the checks: bad input, users' own checks, reports, time limits and clean-up."""

import shutil
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from builder.adapters.engine import connect
from builder.model.platform import Platform
from tests.servers import running_registry
from tests.stages.verify.conftest import SITE, archive_of, failure, having

pytestmark = [pytest.mark.engine, pytest.mark.online]

OWN_CHECKS = """\
import time
import pytest

def test_user(host):
    assert host.user().name == "ray"

def test_node(node):
    assert node.python("import ray; ray.init(); print(len(ray.nodes()))").split()[-1] == "1"

def test_wrong(host):
    assert host.file("/etc/nothing").exists, "<b>no|file"

def test_skips():
    pytest.skip("not today")

def test_hangs():
    time.sleep(600)
"""


def refusal(run, code):
    assert run.code == code, run.stdout + run.stderr
    assert "images" not in run.json
    assert run.json["error"]["remedy"]
    return run.json["error"]["message"]


@pytest.fixture
def with_checks(serve_project, serve_image, tmp_path, verify):
    """Verifies ray-serve with one file of checks beside its spec."""
    for folder in ("images", "lockfiles"):
        shutil.copytree(serve_project / folder, tmp_path / folder)
    (tmp_path / "images/ray-serve.checks").mkdir()

    def run(text, *arguments, **options):
        (tmp_path / "images/ray-serve.checks/own.py").write_text(text)
        return verify(
            "ray-serve", "--platform", serve_image["platform"], *arguments, project=tmp_path, **options
        )

    return run


@pytest.mark.parametrize(
    ("reference", "words"),
    [("imagebuild-test-absent", "has no image"), ("Not A Name", "not an image reference")],
)
def test_an_image_that_does_not_exist_is_refused(verify, reference, words):
    assert words in refusal(verify("--image", reference), 2)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("rm /usr/bin/bash", "has no bash"),
        ("rm /opt/python/bin/python*", "has no Python"),
        (SITE + "mv $site/ray-*.dist-info /tmp", "has no Ray"),
    ],
    ids=["bash", "Python", "Ray"],
)
def test_an_image_that_lacks_the_basics_is_refused(verify, derive, script, words):
    assert words in refusal(verify("--image", derive(script)), 2)


def test_an_image_that_the_engine_cannot_run_is_refused(verify):
    engine, tag = connect(), "imagebuild-test-foreign"
    [foreign] = set(Platform) - {engine.platform}
    if engine.can_run(foreign):
        pytest.skip(f"this engine emulates {foreign}")
    config = (
        f'{{"architecture": "{foreign.arch}", "os": "linux", "config": {{}}, "rootfs": {{"type": "layers"}}}}'
    )
    manifest = f'[{{"Config": "config.json", "RepoTags": ["{tag}:latest"], "Layers": []}}]'
    engine.load(iter([archive_of({"/config.json": config, "/manifest.json": manifest})]))
    try:
        assert "cannot emulate" in refusal(verify("--image", tag), 3)
    finally:
        engine.remove_image(tag)


def test_an_unknown_check_gets_the_nearest_id(verify, serve_image):
    run = verify("--image", serve_image["tag"], only=["kubray"])
    assert "no check kubray" in refusal(run, 2)
    assert "kuberay" in run.json["error"]["remedy"]


@pytest.mark.parametrize("line", ["import absent_module", "def test_(:"])
def test_a_users_check_that_does_not_import_is_refused_with_its_line(with_checks, line):
    assert "own.py:2: this check does not import" in refusal(with_checks(f"\n{line}\n"), 2)


def test_users_checks_get_the_host_and_the_node_and_reach_every_report(with_checks, tmp_path):
    picks = [f"own.py::test_{name}" for name in ("user", "node", "wrong", "skips")]
    summary = tmp_path / "summary.md"
    run = with_checks(OWN_CHECKS, "--junit", "junit.xml", only=picks, env={"GITHUB_STEP_SUMMARY": summary})
    assert having(run, "passed") == set(picks[:2])
    assert "own.py:11" in failure(run, "own.py::test_wrong")
    assert run.checks["own.py::test_skips"]["detail"] == "not today"
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert [suite.get(count) for count in ("tests", "failures", "skipped")] == ["4", "1", "1"]
    assert r"&lt;b&gt;no\|file" in summary.read_text()


def test_a_report_names_the_pushed_digest_and_the_last_one_is_attached(
    imagebuild, serve_project, serve_image, verify, tmp_path
):
    platform = "--platform", serve_image["platform"]
    run = verify("ray-serve", *platform, only=["shell"], project=serve_project).ok()
    assert (run.report["digest"], run.report["complete"]) == (serve_image["digest"], False)
    with running_registry(tmp_path) as registry:
        pushed = imagebuild(
            serve_project, "push", "ray-serve", f"{registry}/serve", *platform, "--attest", "--json"
        )
    [image] = pushed.ok().json["images"]
    assert image["reference"].endswith(serve_image["digest"])
    assert [each["kind"] for each in image["attached"]] == ["sbom", "provenance", "verify"]
    assert "--check chose only some checks" in " ".join(pushed.stderr.split())


def test_a_hang_and_a_required_skip_are_failures(with_checks):
    run = with_checks(
        OWN_CHECKS, "--timeout", "1", "--require", "own.py::test_skips", only=["own.py::test_hangs"]
    )
    assert "did not finish in 1 s" in failure(run, "own.py::test_hangs")
    assert "required, but was skipped: not today" in failure(run, "own.py::test_skips")


@pytest.fixture(scope="module")
def unshared_image(derive):
    return derive()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_an_interrupted_run_leaves_no_container_or_network(unshared_image, tmp_path, number):
    api, image = connect().api, unshared_image
    command = [sys.executable, "-m", "builder", "verify", "--image", image, "--check", "node"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job ignores SIGINT, and so would its children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if "check node" in line)
        [container] = api.containers(filters={"ancestor": image})
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert api.containers(all=True, filters={"ancestor": image}) == []
    assert api.networks(names=list(container["NetworkSettings"]["Networks"])) == []
