"""Start a separate cluster under the users and shells that KubeRay and OpenShift impose."""

from builder.stages.verify.definitions import Failure, Note, check
from builder.stages.verify.host import BASH, LOGIN_BASH
from builder.stages.verify.node import Node
from builder.stages.verify.pod import Crash, Pod
from builder.stages.verify.testbed import Testbed

# OpenShift's uids are of this size, and have no entry in /etc/passwd.
_ARBITRARY = "1000680000"
_PROGRAMS = {
    "wget": "KubeRay's probes",
    "grep": "KubeRay's probes",
    "python": "a RayJob's submitter",
    "ray": "KubeRay's start command",
}


@check("kuberay", position=130, needs=["node"], seconds=150, usually=25, starts_early=True)
def test_kuberay_can_start_and_probe_the_image(testbed: Testbed, note: Note) -> None:
    _has_the_programs(testbed)
    # KubeRay uses `bash -c` from 1.4 on, and a login shell before.
    failing = f"a head does not stay up as uid {_ARBITRARY} in group 0"
    pod = testbed.start_pod("kuberay-head", user=f"{_ARBITRARY}:0")
    _can_write(pod, _ARBITRARY)
    head = testbed.start_node(pod, failing, shell=BASH)
    _probe(head, _ARBITRARY)

    pod = testbed.start_pod("kuberay-worker", user="1000")
    _can_write(pod, "1000")
    waited = pod.host().run("ray health-check --address %s", head.gcs_address)
    if waited.failed:
        raise Crash("the worker's init container cannot reach the head", pod, waited.stdout + waited.stderr)
    failing = "a worker does not join as uid 1000 under bash -lc"
    worker = testbed.start_node(pod, failing, head=head, shell=LOGIN_BASH)
    _probe(worker, "1000")

    head.run_task(f"a task does not return as uid {_ARBITRARY}")
    testbed.spare_cluster = head, worker
    note("the start commands and probes work as uid 1000 and as an arbitrary uid in group 0")


def _has_the_programs(testbed: Testbed) -> None:
    host = testbed.pod.host(BASH)
    if absent := [name for name in _PROGRAMS if not host.exists(name)]:
        reasons = (
            f"there is no {name} on PATH, which {_PROGRAMS[name]} cannot do without" for name in absent
        )
        raise Failure("; ".join(reasons), f"install {' and '.join(absent)}")
    if not testbed.image.has_extra("default"):
        raise Failure(
            "KubeRay's probes ask the dashboard and its agent, which need ray[default]", "install it"
        )


def _can_write(pod: Pod, uid: str) -> None:
    """Require a writable session folder. Ray's own error for this is a bare PermissionError."""
    host = pod.host()
    variables = host.environment()
    folder = f"{variables.get('RAY_TMPDIR') or variables.get('TMPDIR') or '/tmp'}/ray"
    if host.run("mkdir -p %s && test -w %s", folder, folder).failed:
        remedy = "remove that folder from the image, or make it writable for all (chmod 1777)"
        raise Failure(f"uid {uid} cannot write to {folder}, where Ray keeps its session", remedy)


def _probe(node: Node, uid: str) -> None:
    if (done := node.pod.host(BASH).run(node.kuberay_probe)).failed:
        raise Crash(f"KubeRay's probe fails as uid {uid}", node.pod, done.stderr)
