"""A Ray node, started as KubeRay starts one."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from builder.stages.verify.pod import Pod

GCS_PORT, DASHBOARD_PORT, CLIENT_PORT, AGENT_PORT = 6379, 8265, 10001, 52365
METRICS_PORT = 8080
LOCAL_DASHBOARD = f"http://127.0.0.1:{DASHBOARD_PORT}"
AGENT_HEALTH = f"http://localhost:{AGENT_PORT}/api/local_raylet_healthz"
GCS_HEALTH = f"http://localhost:{DASHBOARD_PORT}/api/gcs_healthz"

# What `ray start` printed, and its exit code once it has ended.
START_LOG, EXIT_FILE = "/dev/shm/ray_start.log", "/dev/shm/ray_start.exit"
# Ray's defaults suit a machine of its own. These change only how it paces itself, and yield to the image's.
_PACING = {
    # Ray would start spare workers for each driver, at a second of CPU each.
    "RAY_enable_worker_prestart": 0,
    "RAY_prestart_worker_first_driver": 0,
    "RAY_num_workers_soft_limit": 0,
    # With no room for spare workers, it would end a used one after a second.
    "RAY_idle_worker_killing_time_threshold_ms": 10_000,
    # One check's workers must not wait for another's processes, nor Serve replace a proxy that is only slow.
    "RAY_worker_niceness": 0,
    "RAY_worker_maximum_startup_concurrency": 4,
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": 20,
    # The log monitor then looks for new files twice a second, and not ten times.
    "RAY_LOG_MONITOR_MANY_FILES_THRESHOLD": 1,
}


@dataclass(frozen=True)
class Node:
    pod: Pod
    head_name: str
    """The host name of the cluster's head, which may be this node."""
    is_head: bool
    has_dashboard: bool
    has_client_server: bool

    @property
    def gcs_address(self) -> str:
        return f"{self.head_name}:{GCS_PORT}"

    @property
    def dashboard_url(self) -> str:
        return f"http://{self.head_name}:{DASHBOARD_PORT}"

    @property
    def client_url(self) -> str:
        return f"ray://{self.head_name}:{CLIENT_PORT}"

    @property
    def health_urls(self) -> list[str]:
        return [AGENT_HEALTH, *([GCS_HEALTH] if self.is_head else [])] if self.has_dashboard else []

    @property
    def kuberay_probe(self) -> str:
        """The readiness and liveness probe that KubeRay runs under bash in this kind of pod."""
        return " && ".join(f"wget --tries 1 -T 10 -q -O- {url} | grep success" for url in self.health_urls)

    def start_script(self, resources: Sequence[str] = ()) -> str:
        """The shell script that starts the node. On a head, `resources` replace the default `--num-cpus`."""
        options = ["--block", f"--node-ip-address={self.pod.address}", "--object-store-memory=200000000"]
        options += [f"--dashboard-agent-listen-port={AGENT_PORT}", f"--metrics-export-port={METRICS_PORT}"]
        if self.is_head:
            options += ["--head", "--disable-usage-stats", "--dashboard-host=0.0.0.0"]
            options += resources or ["--num-cpus=2"]
            # Unless told that the dashboard is wanted, Ray carries on without one that crashes.
            options += ["--include-dashboard=true"] if self.has_dashboard else []
        else:
            # With no CPUs, a worker gets only the tasks that are sent to it.
            options += [f"--address={self.gcs_address}", "--num-cpus=0"]
        start = shlex.join(["ray", "start", *options])
        settings = " ".join(f"{name}=${{{name}:-{value}}}" for name, value in _PACING.items())
        return f"ulimit -n 65536; {settings} {start} >{START_LOG} 2>&1; echo $? >{EXIT_FILE}"

    def wait_until_healthy(self, failing: str) -> None:
        self.pod.probe(
            "health",
            failing,
            start_log=START_LOG,
            exit_file=EXIT_FILE,
            urls=self.health_urls,
            ports=[CLIENT_PORT] if self.is_head and self.has_client_server else [],
        )

    def run_task(self, failing: str, runtime_env: dict[str, Any] | None = None, **given: Any) -> Any:
        """Run a task, and return its `address`, `prefix` and `variables`. `given` goes to probes/task.py."""
        return self.run_tasks(failing, {"": runtime_env}, **given)[""]

    def run_tasks(self, failing: str, runtime_envs: Mapping[str, Any], **given: Any) -> Any:
        """Run a task in each runtime env from one driver. `{use}` in `failing` stands for the env's name."""
        return self.pod.probe("task", failing, runtime_envs=runtime_envs, **given)

    def python(self, code: str) -> str:
        """Run a driver on this node, in which `ray.init()` joins the cluster, and return what it prints."""
        return str(self.pod.probe("driver", "the driver fails", code=code))
