"""The checks on a real node give what they give in an engine."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from builder.adapters.engine import connect
from builder.model.platform import Platform
from tests.conftest import REPOSITORY
from tests.samples import write_files
from tests.stages.verify.conftest import SITE, failure, having

pytestmark = [pytest.mark.slow, pytest.mark.engine, pytest.mark.online]

OWN_CHECK = """
def test_the_pod_is_as_ours(host, node):
    assert host.environment()["RAY_USAGE_STATS_ENABLED"] == "0"
    assert host.environment()["TEAM"] == "search"
    assert not host.file("/var/run/secrets").exists
    assert host.run("grep -c ^nameserver.127.0.0.1 /etc/resolv.conf").stdout == "1\\n"
    assert host.run("head -c 3000000 /dev/zero; echo said >&2; exit 7").stdout_bytes == bytes(3000000)
    assert (host.run("exit 7").rc, host.run("echo said >&2").stderr) == (7, "said\\n")
    assert node.python("print('$(TEAM) $$ é')").strip() == "$(TEAM) $$ é"
"""
SERVICE = """
apiVersion: ray.io/v1
kind: RayService
metadata: {name: it}
spec:
  serveConfigV2: 'applications: [{name: it, import_path: "literal:app"}]'
  rayClusterConfig:
    headGroupSpec:
      template: {spec: {containers: [{name: head, image: it, env: [{name: PRICE, value: "$5 or $$$$6"}]}]}}
"""
APP = """
import os
from ray import serve
assert os.environ["PRICE"] == "$5 or $$6"
class Price: ...
app = serve.deployment(Price).bind()
"""
# It claims to be a CUDA build, which is enough to be sent to a GPU.
TORCH = """
__version__ = "2.9.1"
class version: cuda = "12.8"
class _C: _cuda_getArchFlags = lambda: "sm_90"
"""


def writing(**files):
    """A script that appends to files of the main env's packages."""
    return SITE + "".join(f"cat >> $site/{path} <<'END'\n{text}\nEND\n" for path, text in files.items())


@pytest.fixture(scope="module")
def access(cluster):
    return cluster.namespace()


@pytest.fixture(scope="module")
def variant(cluster, imagebuild, serve_project, serve_image, tmp_path_factory):
    """Builds the demo with a [[run]] script and more of a spec. Returns its engine tag and its reference."""
    tags = []

    def variant(script="true", spec=""):
        project, name = tmp_path_factory.mktemp("variant"), f"on-cluster-{len(tags)}"
        shutil.copytree(serve_project / "images", project / "images")
        shutil.copytree(serve_project / "lockfiles/ray-serve", project / "lockfiles" / name)
        text = (project / "images/ray-serve.toml").read_text()
        text += f'\n[[run]]\nuser = "root"\ncommand = {json.dumps(script)}\n{spec}'
        (project / f"images/{name}.toml").write_text(text)
        built = imagebuild(project, "build", name, "--platform", Platform.of_machine(), "--json").ok()
        tags.append(built.json["images"][0]["tag"])
        return tags[-1], cluster.push(project, name)

    yield variant
    for tag in tags:
        connect().remove_image(tag)


@contextmanager
def pods_seen(cluster, access):
    """A dictionary that afterwards has the container of each pod that there was, by the pod's role."""
    files = f"--kubeconfig={cluster.folder}/admin.json", f"--cache-dir={cluster.folder}/kubectl"
    shape = "-o", r'jsonpath={.metadata.generateName} {.spec.containers[0]}{"\n"}'
    command = [
        *cluster.inside,
        cluster.prefix / "bin/kubectl",
        *files,
        "get",
        "pods",
        "-wn",
        access.namespace,
        *shape,
    ]
    seen = {}
    with open(log := cluster.folder / "seen", "w") as file, subprocess.Popen(command, stdout=file) as watch:
        try:
            yield seen
        finally:
            watch.terminate()
    for name, _, container in (line.partition(" ") for line in log.read_text().splitlines()):
        seen[name.removeprefix("imagebuild-").strip("-")] = json.loads(container)


def test_the_demo_passes_with_its_lock_and_the_users_checks(
    cluster, access, serve_project, serve_image, tmp_path
):
    shutil.copytree(serve_project, project := tmp_path / "project")
    write_files(project, {"images/ray-serve.checks/own.py": OWN_CHECK})
    digest = cluster.push(serve_project, "ray-serve").partition("@")[2]
    env = [{"name": "TEAM", "value": "search"}, {"name": "RAY_USAGE_STATS_ENABLED", "value": "1"}]
    pod = {
        "containers": [
            {"env": env, "resources": {"limits": {"memory": "4Gi"}, "requests": {"memory": "1Gi"}}}
        ]
    }
    with pods_seen(cluster, access) as seen:
        run = cluster.verify(
            access, f"{cluster.registry}/ray-serve", "ray-serve", pod=pod, project=project
        ).ok()
    extras = {"data", "tune", "train", "rllib", "uv-run", "cuda", "gpu"}
    assert having(run, "skipped") == extras | {"proxy", "secrets"}
    assert "own.py::test_the_pod_is_as_ours" in having(run, "passed")
    assert "all as locked" in run.checks["requirements"]["detail"]
    assert "HTTP probes work as uid 1000 and as an arbitrary uid" in run.checks["kuberay"]["detail"]
    [report] = run.json["images"]
    assert (report["digest"], report["complete"]) == (digest, True)
    assert seen.pop("inspect")["imagePullPolicy"] == "Always"
    assert {container["image"].partition("@")[2] for container in seen.values()} == {digest}


def test_a_broken_image_fails_with_the_same_cause_as_in_an_engine(cluster, access, variant, verify):
    script = writing(**{"aiohttp_cors/__init__.py": "raise RuntimeError('the event loop is gone')"})
    tag, reference = variant(script, '[runtime]\nenv = { SESSION = "https://ci:hunter2@example.com" }')
    only = ["node", "job", "secrets"]
    runs = verify("--image", tag, only=only), cluster.verify(access, reference, only=only)
    keys = "status", "detail", "cause", "remedy", "package"
    in_engine, in_pods = (
        {id: [check[key] for key in keys] for id, check in run.checks.items()} for run in runs
    )
    assert in_pods == in_engine
    assert "the event loop is gone" in failure(runs[1], "node")
    assert "the variable SESSION" in failure(runs[1], "secrets")
    logs = Path(runs[1].json["images"][0]["logs"]).glob("head/*")
    assert any("the event loop is gone" in log.read_text() for log in logs)


def test_the_clusters_proxy_is_checked_but_its_password_is_not_the_images(
    cluster, access, serve_project, serve_image
):
    env = [{"name": "http_proxy", "value": "http://team:hunter2@proxy.example.com:3128"}]
    image = cluster.push(serve_project, "ray-serve")
    run = cluster.verify(access, image, only=["proxy", "secrets"], pod={"containers": [{"env": env}]})
    assert "goes to the proxy" in failure(run, "proxy")
    assert run.checks["secrets"]["status"] == "skipped"
    assert "hunter2" not in run.stdout + run.stderr


def test_only_the_pods_that_need_a_gpu_get_one_and_in_turn(cluster, access, variant, tmp_path):
    script = writing(**{"torch.py": TORCH, "literal.py": APP})
    script += "mkdir $site/torch-2.9.1.dist-info\n"
    script += "printf 'Name: torch\\nVersion: 2.9.1\\n' > $site/torch-2.9.1.dist-info/METADATA"
    _, image = variant(script)
    (tmp_path / "service.yaml").write_text(SERVICE)
    pod = yaml.safe_load((REPOSITORY / "examples/verify/gpu-pod.yaml").read_text())["spec"]
    assert "ask for no GPU" in cluster.verify(access, image, only=["gpu"]).ok().checks["gpu"]["detail"]
    assert "Insufficient nvidia.com/gpu" in cluster.verify(access, image, only=["gpu"], pod=pod).stderr

    one = {"nvidia.com/gpu": "1"}
    status = json.dumps({"status": {"capacity": one, "allocatable": one}})
    cluster.kubectl("patch", "node/node", "--subresource=status", "-p", status)
    with pods_seen(cluster, access) as seen:
        run = cluster.verify(
            access, image, "--manifest", tmp_path / "service.yaml", only=["cuda", "gpu"], pod=pod
        )
    assert having(run, "passed") == {"cuda", "manifest"}, run.checks
    # The node only claims to have a GPU, which the probe finds out.
    assert "there is no NVIDIA device or driver" in failure(run, "gpu")
    assert {name for name, each in seen.items() if each["resources"].get("limits")} == {"gpu", "service-1"}


class TestAnImageThatRunsAsRoot:
    @pytest.fixture(scope="class")
    @classmethod
    def image(cls, variant):
        script = "echo 'machine example.com login ci password hunter2' > /root/.netrc; chmod 700 /root"
        return variant(script, '[runtime]\nuser = "root"')[1]

    def test_it_runs_as_uid_1000_where_root_is_forbidden_and_says_so(self, cluster, access, image):
        run = cluster.verify(access, image, only=["shell", "secrets"]).ok()
        assert "runs as root, so your pods need a runAsUser here" in run.stderr
        assert having(run, "skipped") == {"secrets"}

    def test_it_runs_as_root_where_that_is_allowed(self, cluster, image):
        access = cluster.namespace(lambda resource: resource["metadata"].pop("labels", None))
        run = cluster.verify(access, image, only=["secrets"])
        assert "runAsUser" not in run.stderr
        assert "/root/.netrc" in failure(run, "secrets")


def test_a_template_may_ask_for_root(cluster, serve_project, serve_image):
    access = cluster.namespace(lambda resource: resource["metadata"].pop("labels", None))
    pod = {"securityContext": {"runAsUser": 0}}
    run = cluster.verify(access, cluster.push(serve_project, "ray-serve"), only=["secrets"], pod=pod).ok()
    assert having(run, "passed") == {"secrets"}


def test_kuberay_takes_the_uid_that_the_cluster_allows(cluster, serve_project, serve_image):
    access = cluster.namespace()
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "object.spec.containers.all(c, !has(c.securityContext.runAsUser))"}],
    }
    namespace = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": access.namespace}}}
    binding = {"policyName": access.namespace, "validationActions": ["Deny"], "matchResources": namespace}
    about = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": access.namespace}}
    cluster.apply(
        about | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        about | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    )
    pod = {"securityContext": {"runAsUser": 1000720000}}
    run = cluster.verify(access, cluster.push(serve_project, "ray-serve"), only=["kuberay"], pod=pod).ok()
    assert "work as uid 1000720000, since the cluster chooses" in run.checks["kuberay"]["detail"]
