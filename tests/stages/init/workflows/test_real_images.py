"""Every job of both systems, in order, with a real image, registry, engine and cluster."""

import shlex
import subprocess
from pathlib import Path

import pytest

from builder import pipeline
from builder.model.platform import Platform
from builder.project import Project
from tests.samples import write_files
from tests.servers import PASSWORD, USER, output_of
from tests.stages.init.workflows.github_runner import GitHub
from tests.stages.init.workflows.gitlab_runner import GitLab
from tests.stages.init.workflows.projects import LOCKS, MANIFEST, PINS, assert_sources_are_stored, tags
from tests.stages.init.workflows.runner import git

pytestmark = [pytest.mark.slow, pytest.mark.online]

ARCH = Platform.of_machine().arch
UPGRADE = "| `humanize` | upgraded | `4.11.0 → "
CHECK = 'def test_it_exists(host):\n    assert host.file(host.environment()["MODEL"]).exists\n'
POD = """apiVersion: v1
kind: Pod
spec:
  imagePullSecrets: [{name: registry}]
  containers: [{name: ray}]
"""


@pytest.fixture
def project(tmp_path, imagebuild):
    """The image `nightly`, whose lock has an old release of humanize."""
    project, spec = (
        tmp_path / "project",
        'python = "3.11"\n[ray]\nversion = "2.61.0"\n[packages]\npip = ["{}"]\n',
    )
    for requirement in ("humanize==4.11.0", "humanize"):
        write_files(project, {"images/nightly.toml": spec.format(requirement)})
        imagebuild(project, "lock").ok()
    write_files(project, {"deploy/nightly/service.yaml": MANIFEST, "images/pod.yaml": POD})
    pipeline.init_gitlab(Project(project))
    return project


@pytest.fixture
def access(cluster, registry, tmp_path):
    """A namespace with a pull secret. The node finds the registry's files under the same address."""
    access = cluster.namespace()
    login = f"--docker-server={registry}", f"--docker-username={USER}", f"--docker-password={PASSWORD}"
    cluster.kubectl("create", "secret", "docker-registry", "registry", "-n", access.namespace, *login)
    command = [*cluster.inside, "docker-registry", "serve", tmp_path / "registry/registry.yml"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as twin:
        yield access
        twin.kill()


def reach(runner, cluster):
    """The jobs need the package registries, so only `verify` runs in the cluster's network."""
    script = f'PATH=${{PATH#*:}}\n[ "$1" != verify ] || exec {shlex.join(cluster.inside)} imagebuild "$@"\n'
    runner.stand_in("imagebuild", f'{script}exec imagebuild "$@"')
    runner.variables["IMAGEBUILD_CLUSTER"] = ARCH


def published(runner):
    """The digest that has the tag, which must also be the pinned one."""
    digest = tags(runner.registry, "nightly")["latest"]
    pinned = git(runner.remote, "show", f"{PINS}:deploy/nightly/service.yaml")
    assert f"{runner.registry}/team/app/nightly@{digest}" in pinned
    return digest


def break_the_image(runner, project):
    """Commit a model's path that leads nowhere, and a check that finds it out."""
    git(project, "pull", runner.remote, "main")
    spec = project / "images/nightly.toml"
    spec.write_text(f'{spec.read_text()}[runtime]\nenv = {{ MODEL = "/nowhere" }}\n')
    write_files(project, {"images/nightly.checks/model.py": CHECK})
    git(project, "add", "images")
    git(project, "commit", "--message=Name a model")
    git(project, "push", runner.remote, "main")


@pytest.mark.engine
def test_on_github_an_upgrade_goes_from_the_nightly_run_to_a_pinned_manifest(
    tmp_path, project, registry, imagebuild
):
    runner = GitHub(tmp_path, project, registry, install=True)
    assert not runner.run("refresh-locks.yml")
    assert UPGRADE in runner.body
    runner.merge(LOCKS)

    assert not runner.run("publish.yml")
    assert (runner.results["cluster"], runner.pull_requests) == ("skipped", ["create", "create"])
    git(project, "pull", runner.remote, "main")
    [built] = imagebuild(project, "build", "--no-load", "--json").ok().json["images"]
    assert built["digest"] == published(runner)
    assert_sources_are_stored(registry, project)
    # The build job's cache has kept its layers, and none of its downloads.
    kept = {path.name for path in tmp_path.glob("*/cache/*/*")}
    assert kept >= {layer["digest"].removeprefix("sha256:") for layer in built["layers"]}
    assert not kept & {
        file.sha256 for file in Project(project).read_lock("nightly", Platform.of_machine()).files()
    }

    before = tags(registry, "nightly")
    break_the_image(runner, project)
    assert runner.run("publish.yml") == ["build"]
    assert "✗ model.py" in runner.log
    assert (tags(registry, "nightly"), published(runner)) == (before, before["latest"])
    output_of("docker", "rmi", "imagebuild/nightly:latest")


@pytest.mark.engine
def test_on_github_the_cluster_decides_whether_the_tag_moves(tmp_path, project, registry, cluster, access):
    runner = GitHub(tmp_path, project, registry)
    reach(runner, cluster)
    runner.variables["IMAGEBUILD_KUBECONFIG"] = Path(access.env["KUBECONFIG"]).read_text()
    assert not runner.run("publish.yml")
    assert set(runner.results.values()) == {"success"}

    before = published(runner)
    break_the_image(runner, project)
    assert runner.run("publish.yml") == ["cluster"]
    assert "✗ model.py" in runner.log
    assert published(runner) == before


def test_on_gitlab_an_upgrade_goes_from_the_schedule_to_a_pinned_manifest(
    tmp_path, project, registry, cluster, access
):
    runner = GitLab(tmp_path, project, registry, install=True)
    assert runner.run("push") == ["imagebuild-list-images"]
    reach(runner, cluster)
    runner.scoped["imagebuild/cluster"] = access.env
    assert not runner.run("schedule")
    assert UPGRADE in runner.merge_request["description"]
    [candidate] = tags(registry, "nightly").values()
    runner.merge(LOCKS)

    assert not runner.run("push")
    assert published(runner) == candidate
    git(project, "pull", runner.remote, "main")
    assert_sources_are_stored(registry, project)
    assert not runner.run("schedule")
    assert "There is nothing to upgrade." in runner.log

    break_the_image(runner, project)
    assert runner.run("push") == [f"verify nightly {ARCH}", "imagebuild-publish"]
    assert "✗ model.py" in runner.log
    assert published(runner) == candidate
