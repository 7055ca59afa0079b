import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from builder import pipeline
from builder.errors import InputError
from builder.project import Project
from builder.stages.init.workflows.github import NAMES
from builder.stages.init.workflows.templates import render
from tests.conftest import REPOSITORY
from tests.made_up_locks import made_up
from tests.programs import conda_program
from tests.samples import MINIMAL
from tests.stages.init.workflows.github_runner import GitHub, workflow
from tests.stages.init.workflows.projects import PINS, tags, with_prepared_images
from tests.stages.init.workflows.runner import git

OURS = REPOSITORY / ".github/workflows"


@pytest.fixture
def every_workflow(tmp_path):
    """This repository's, and those that a user gets."""
    return [*sorted(OURS.glob("*.yml")), *pipeline.init_github(Project(tmp_path))]


@pytest.mark.online
def test_actionlint_passes(every_workflow, tmp_path):
    actionlint, shellcheck = (conda_program(name, tmp_path) for name in ("actionlint", "shellcheck"))
    command = [actionlint, "-shellcheck", shellcheck, *every_workflow]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_zizmor_passes(every_workflow):
    zizmor = Path(sys.executable).with_name("zizmor")
    done = subprocess.run([zizmor, "--offline", *every_workflow], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", NAMES)
def test_this_repository_runs_the_workflows_that_users_get(name):
    assert (OURS / name).read_text() == render(name, ".")


@pytest.mark.parametrize("name", NAMES)
def test_no_job_that_can_write_runs_an_image_and_no_value_becomes_code(name):
    document = workflow(name)
    assert (document["permissions"], bool(document["concurrency"])) == ({}, True)
    for job in document["jobs"].values():
        scripts = "\n".join(step.get("run", "") for step in job["steps"])
        assert job["timeout-minutes"]
        assert "${{" not in scripts
        if "write" in job["permissions"].values():
            assert not re.search(r"imagebuild (lock|build|verify|refresh)|docker run", scripts)


def test_an_edited_workflow_is_never_overwritten(tmp_path):
    first, second = pipeline.init_github(Project(tmp_path))
    assert pipeline.init_github(Project(tmp_path)) == [first, second]
    first.unlink()
    second.write_text("name: mine\n")
    with pytest.raises(InputError, match=r"publish\.yml: this workflow exists already"):
        pipeline.init_github(Project(tmp_path))
    assert (first.exists(), second.read_text()) == (False, "name: mine\n")


def test_the_pull_request_takes_nothing_but_locks_from_the_job_that_ran_the_upgrades(tmp_path):
    folder = tmp_path / "project/lockfiles/app/linux-amd64"
    folder.mkdir(parents=True)
    for name in ("lock.json", "requirements.txt", "holds.json"):
        (folder / name).write_text("old")
    runner = GitHub(tmp_path, tmp_path / "project")
    images = [{"name": "app", "arch": "amd64"}, {"name": "failed", "arch": "amd64"}]
    runner.values["needs.list.outputs.images"] = json.dumps(images)
    result = shutil.copytree(folder, runner.artifacts / "refreshed-app-amd64/app/linux-amd64")
    (result / "report.md").write_text("`false` $(exit 1)\n" + "a long report\n" * 9000)
    assert not runner.run("refresh-locks.yml", "propose")
    assert runner.pull_requests == []

    (result / "lock.json").write_text("new")
    (result / "holds.json").unlink()
    (result / "metadata.json").write_text("new")
    (result / "conftest.py").write_text("stray")
    for _ in range(2):
        assert not runner.run("refresh-locks.yml", "propose")
    assert runner.pull_requests == ["create", "edit"]
    assert runner.body.startswith("`false` $(exit 1)\n")
    assert len(runner.body) < 65_536
    changes = git(runner.remote, "diff", "--name-status", "main", "imagebuild/refresh-locks").split()
    assert changes == [
        "D",
        "lockfiles/app/linux-amd64/holds.json",
        "M",
        "lockfiles/app/linux-amd64/lock.json",
        "A",
        "lockfiles/app/linux-amd64/metadata.json",
    ]


def test_a_group_is_refreshed_once_and_its_locks_are_proposed_together(tmp_path):
    project = tmp_path / "project"
    specs = {"head": f"default = false\n{MINIMAL}", "alone": MINIMAL, "unused": f"default = false\n{MINIMAL}"}
    specs |= {"gpu": 'same-as = "head"\n', "spare": 'same-as = "head"\ndefault = false\n'}
    for name, spec in specs.items():
        made_up(project, spec, name)
        (project / f"lockfiles/{name}/linux-amd64/requirements.txt").touch()
    runner = GitHub(tmp_path, project)
    assert not runner.run("refresh-locks.yml", "list")
    size = pipeline.list_images(Project(project))[0].download_size
    assert json.loads(runner.values["needs.list.outputs.images"]) == [
        {"name": "alone", "arch": "amd64", "followers": "", "download_size": size},
        {"name": "head", "arch": "amd64", "followers": "gpu spare", "download_size": 3 * size},
    ]
    # This stands in for a refresh that moves only the followers.
    runner.stand_in(
        "imagebuild",
        'mkdir -p "${6%/*}"; echo "report of $2" > "$6"\n'
        "for name in gpu spare; do echo new >> lockfiles/$name/linux-amd64/lock.json; done\n",
    )
    assert not runner.run("refresh-locks.yml", "refresh", "propose")
    changed = git(runner.remote, "diff", "--name-only", "main", "imagebuild/refresh-locks").split()
    assert changed == [f"lockfiles/{name}/linux-amd64/lock.json" for name in ("gpu", "spare")]
    assert runner.body == "report of head\n\n"

    shutil.rmtree(runner.artifacts / "refreshed-head-amd64/spare")
    assert not runner.run("refresh-locks.yml", "propose")
    assert runner.pull_requests == ["create"]


def test_a_project_below_the_top_of_its_repository_gets_a_warning(tmp_path, imagebuild):
    git(tmp_path, "init")
    (tmp_path / "ml").mkdir()
    assert "CI will not find these files" in imagebuild(tmp_path / "ml", "init", "--github").ok().stderr


def test_platforms_verified_apart_get_the_digest_that_push_would_give(tmp_path, registry):
    runner, digests = with_prepared_images(GitHub, tmp_path, registry)
    runner.variables |= {"IMAGEBUILD_CLUSTER": "amd64", "IMAGEBUILD_KUBECONFIG": "{}"}
    assert not runner.run("publish.yml")
    assert {name: tags(registry, name)["latest"] for name in digests} == digests
    assert digests["ray-serve"] in git(runner.remote, "show", f"{PINS}:deploy/ray-serve/service.yaml")
    verified = [
        re.sub(r"--image \S+ ", "", call) for call in runner.calls("imagebuild") if "verify" in call[:6]
    ]
    assert verified == [
        "verify ray-serve --platform linux/arm64",
        "verify ray-serve --platform linux/amd64 --kubernetes --pod images/pod.yaml",
        "verify ray-torch-cuda --platform linux/amd64 --kubernetes --pod images/ray-torch-cuda.pod.yaml"
        " --require gpu",
    ]


@pytest.mark.parametrize(
    ("cluster", "skip", "failed"),
    [
        ("", (), "build"),
        ("amd64", ["cluster"], "tag"),
        ("true", (), "list"),
        pytest.param("linux/amd64, linux/arm64", (), "cluster", marks=pytest.mark.slow),
        pytest.param("", ["build"], None, marks=pytest.mark.slow),
        pytest.param("amd64", ["push"], None, marks=pytest.mark.slow),
    ],
)
def test_no_image_is_tagged_or_pinned_unless_all_have_passed(tmp_path, registry, cluster, skip, failed):
    runner, digests = with_prepared_images(GitHub, tmp_path, registry)
    runner.variables |= {"IMAGEBUILD_CLUSTER": cluster, "IMAGEBUILD_KUBECONFIG": "{}"}
    (tmp_path / "broken").write_text("ray-torch-cuda-amd64")
    assert runner.run("publish.yml", skip=skip) == ([failed] if failed else [])
    pushed = [tag for name in digests for tag in tags(registry, name)]
    assert all(tag.startswith("img-") for tag in pushed)
    # What Docker verifies does not even reach the registry before it has passed.
    assert cluster or not pushed
    assert runner.branches() == ["main"]


@pytest.mark.parametrize(
    ("cluster", "environment", "removals"),
    [("", "github-hosted", 1), ("amd64", "github-hosted", 0), ("", "self-hosted", 0)],
)
def test_room_is_made_only_on_githubs_runners_for_a_large_image_in_docker(
    tmp_path, cluster, environment, removals
):
    runner, _ = with_prepared_images(GitHub, tmp_path, "registry.example.com")
    runner.stand_in("df", "echo Avail; echo 14000000000")
    runner.variables["IMAGEBUILD_CLUSTER"] = cluster
    runner.values["runner.environment"] = environment
    assert not runner.run("publish.yml", "list", "build")
    assert len(runner.calls("sudo")) == removals
