"""The Job of examples/fleet. Its script runs here as it would in a pod, up to the build itself."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.conftest import REPOSITORY
from tests.servers import output_of, unanswered_address

EXAMPLE = REPOSITORY / "examples" / "fleet"
JOB = yaml.safe_load((EXAMPLE / "k8s" / "job.yaml").read_text())["spec"]
POD = JOB["template"]["spec"]
(CONTAINER,) = POD["containers"]


@pytest.fixture
def run_pod(tmp_path):
    """The project is committed without locks, so a build ends before it needs a network."""
    origin = shutil.copytree(EXAMPLE / "images", tmp_path / "origin; $HOME" / "images").parent
    git = "git", "-C", origin, "-c", "user.name=test", "-c", "user.email=test@example.com"
    for command in (["init", "--initial-branch=main"], ["add", "."], ["commit", "--message=Add specs"]):
        output_of(*git, *command)
    (work := tmp_path / "work").mkdir()

    def run(index):
        with unanswered_address() as registry:
            env = {variable["name"]: variable["value"] for variable in CONTAINER["env"]} | {
                "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
                "PYTHONPATH": str(REPOSITORY),
                "HOME": str(work),
                "PROJECT": str(origin),
                "REGISTRY": registry,
                "JOB_COMPLETION_INDEX": str(index),
            }
            command = [*CONTAINER["command"], *CONTAINER["args"]]
            return subprocess.run(command, cwd=work, env=env, capture_output=True, text=True)

    return run


def test_the_job_has_a_pod_for_each_default_image_and_all_follow_the_first(imagebuild):
    images = [
        image for image in imagebuild(EXAMPLE, "list", "--json").ok().json["images"] if image["default"]
    ]
    first, *others = CONTAINER["args"]
    assert {image["name"]: image["same_as"] for image in images} == {first: None} | dict.fromkeys(
        others, first
    )
    assert (JOB["completionMode"], JOB["completions"]) == ("Indexed", len(images))


@pytest.mark.parametrize("index", [0, JOB["completions"] - 1])
def test_a_pod_builds_the_image_of_its_index_and_a_missing_lock_is_not_retried(run_pod, index):
    done = run_pod(index)
    assert f"imagebuild lock {CONTAINER['args'][index]}" in done.stderr
    assert done.returncode in JOB["podFailurePolicy"]["rules"][0]["onExitCodes"]["values"]


def test_a_pod_with_no_image_left_says_so(run_pod):
    done = run_pod(JOB["completions"])
    assert done.returncode
    assert "completions is greater than the number of names" in done.stderr


def test_a_pod_asks_for_nothing_of_its_node():
    assert not {"hostNetwork", "hostPID", "hostIPC"} & POD.keys()
    assert not {"privileged", "capabilities", "procMount"} & CONTAINER["securityContext"].keys()
    assert {kind for volume in POD["volumes"] for kind in volume} == {"name", "emptyDir", "secret"}
