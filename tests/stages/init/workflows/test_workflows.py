import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from builder import pipeline
from builder.adapters.cache import Cache
from builder.errors import InputError
from builder.model import oci
from builder.model.platform import Platform
from builder.project import Project
from builder.stages.build.oci_layout import write_oci_layout
from builder.stages.init.workflows import NAMES, workflow_text
from tests.conftest import REPOSITORY
from tests.made_up_locks import made_up
from tests.programs import conda_program
from tests.samples import MINIMAL
from tests.servers import PASSWORD, USER, htpasswd_auth, output_of, running_registry
from tests.stages.init.workflows.runner import Runner, git, workflow
from tests.stages.publish.test_publish import sealed

OURS = REPOSITORY / ".github/workflows"


@pytest.fixture
def every_workflow(tmp_path):
    """This repository's, and those that a user gets."""
    return [*sorted(OURS.glob("*.yml")), *pipeline.init_github(Project(tmp_path))]


@pytest.fixture
def registry(tmp_path):
    with running_registry(tmp_path / "registry", auth=htpasswd_auth(tmp_path)) as address:
        yield address


def pushed_digest(reference):
    options = "--raw", "--tls-verify=false", f"--creds={USER}:{PASSWORD}"
    return oci.digest_of(output_of("skopeo", "inspect", *options, f"docker://{reference}"))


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
    assert (OURS / name).read_text() == workflow_text(name, ".")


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
    runner = Runner(tmp_path, tmp_path / "project")
    images = [{"name": "app", "arch": "amd64"}, {"name": "failed", "arch": "amd64"}]
    runner.values["needs.list.outputs.images"] = json.dumps(images)
    result = shutil.copytree(folder, runner.artifacts / "refreshed-app-amd64/app/linux-amd64")
    (result / "report.md").write_text("`false` $(exit 1)\n" + "a long report\n" * 9000)
    runner.run("refresh-locks.yml", "propose")
    assert runner.pull_requests == []

    (result / "lock.json").write_text("new")
    (result / "holds.json").unlink()
    (result / "conftest.py").write_text("stray")
    for _ in range(2):
        runner.run("refresh-locks.yml", "propose")
    assert runner.pull_requests == ["create", "edit"]
    assert runner.body.startswith("`false` $(exit 1)\n")
    assert len(runner.body) < 65_536
    changes = git(runner.remote, "diff", "--name-status", "main", "imagebuild/refresh-locks").split()
    assert changes == [
        "D",
        "lockfiles/app/linux-amd64/holds.json",
        "M",
        "lockfiles/app/linux-amd64/lock.json",
    ]


def test_a_group_is_refreshed_once_and_its_locks_are_proposed_together(tmp_path):
    project = tmp_path / "project"
    specs = {"head": f"default = false\n{MINIMAL}", "alone": MINIMAL, "unused": f"default = false\n{MINIMAL}"}
    specs |= {"gpu": 'same-as = "head"\n', "spare": 'same-as = "head"\ndefault = false\n'}
    for name, spec in specs.items():
        made_up(project, spec, name)
        (project / f"lockfiles/{name}/linux-amd64/requirements.txt").touch()
    runner = Runner(tmp_path, project)
    runner.run("refresh-locks.yml", "list")
    assert json.loads(runner.values["needs.list.outputs.images"]) == [
        {"name": "alone", "arch": "amd64", "followers": ""},
        {"name": "head", "arch": "amd64", "followers": "gpu spare"},
    ]
    # This stands in for a refresh that moves only the followers.
    (tmp_path / "imagebuild").write_text(
        '#!/bin/bash\nmkdir -p "${6%/*}"; echo "report of $2" > "$6"\n'
        "for name in gpu spare; do echo new >> lockfiles/$name/linux-amd64/lock.json; done\n"
    )
    (tmp_path / "imagebuild").chmod(0o755)
    runner.run("refresh-locks.yml", "refresh", "propose")
    changed = git(runner.remote, "diff", "--name-only", "main", "imagebuild/refresh-locks").split()
    assert changed == [f"lockfiles/{name}/linux-amd64/lock.json" for name in ("gpu", "spare")]
    assert runner.body == "report of head\n\n"

    shutil.rmtree(runner.artifacts / "refreshed-head-amd64/spare")
    runner.run("refresh-locks.yml", "propose")
    assert runner.pull_requests == ["create"]


@pytest.mark.engine
def test_platforms_verified_apart_get_the_digest_that_push_would_give(tmp_path, registry):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/README").touch()
    runner, cache = Runner(tmp_path, tmp_path / "project", registry), Cache(tmp_path / "cache")
    images = [sealed(cache, platform.arch, platform=platform) for platform in Platform]
    for image in images:
        layout = runner.artifacts / f"verified-app-{image.platform.arch}/app"
        write_oci_layout(cache, "app", [image], layout)
        (layout / "index.json").unlink()
        (layout / f"{image.platform.folder}.json").write_text(json.dumps(image.descriptor()))
    runner.values["needs.list.outputs.images"] = json.dumps([{"name": "app"}] * 2)
    runner.run("publish.yml", "push")
    digest = oci.digest_of(oci.index_of([image.descriptor() for image in images]))
    assert json.loads(runner.values["needs.push.outputs.digests"]) == {"app": digest}
    assert pushed_digest(f"{registry}/team/app/app:latest") == digest


@pytest.mark.slow
@pytest.mark.engine
@pytest.mark.online
def test_an_upgrade_goes_from_the_nightly_run_to_a_pinned_manifest(tmp_path, registry, imagebuild):
    project = tmp_path / "project"
    spec, manifest = project / "images/nightly.toml", project / "deploy/nightly/service.yaml"
    for path in (spec, manifest):
        path.parent.mkdir(parents=True)
    shutil.copy(REPOSITORY / "examples/k8s/rayservice.yaml", manifest)
    for requirement in ("humanize==4.11.0", "humanize"):
        spec.write_text(f'python = "3.11"\n[ray]\nversion = "2.61.0"\n[packages]\npip = ["{requirement}"]\n')
        imagebuild(project, "lock").ok()
    runner = Runner(tmp_path, project, registry, install=True)

    runner.run("refresh-locks.yml")
    assert runner.pull_requests == ["create"]
    assert "| `humanize` | upgraded | `4.11.0 → " in runner.body
    git(runner.remote, "branch", "--force", "main", "imagebuild/refresh-locks")

    (tmp_path / "gh.body").unlink()
    runner.run("publish.yml")
    assert runner.pull_requests == ["create", "create"]
    repository = f"{registry}/team/app/nightly"
    pinned = git(runner.remote, "show", "imagebuild/pin-manifests:deploy/nightly/service.yaml")
    assert f"{repository}@{pushed_digest(repository)}" in pinned
    git(project, "pull", runner.remote, "main")
    assert imagebuild(project, "build", "--json").ok().json["images"][0]["digest"] == pushed_digest(
        repository
    )
    output_of("docker", "rmi", "imagebuild/nightly:latest")
