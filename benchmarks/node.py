"""A new node: containerd with no images pulls one, starts Ray in it and runs a task.

`first_task` runs this file as the first process of new network, mount and process namespaces. So Ray has no
route out, and every process and mount of the node ends with that one.
"""

import json
import os
import secrets
import shutil
import signal
import struct
import subprocess
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.measuring import REPOSITORY, BenchmarkError, timed
from tests.servers import running_registry

_UNSHARE = ("unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
_SOCKET = "/run/containerd/containerd.sock"
# Ray swaps a loopback address for one that it guesses, so the node gets a private one.
_ADDRESS = "10.213.0.1"
_ANSWER = "the task returned 42"
_DRIVER = """
import ray
ray.init(address="auto")
print("the task returned", ray.get(ray.remote(lambda: 6 * 7).remote()), flush=True)
"""


@dataclass(frozen=True)
class FirstTask:
    pull: float
    """The seconds that containerd takes to pull and unpack the image."""
    start: float
    """The seconds from then until the task has returned."""


def obstacle() -> str | None:
    """Why this machine cannot run a node, if it cannot."""
    if missing := [name for name in ("containerd", "ctr", "runc", "curl", "ip") if not shutil.which(name)]:
        return f"a node needs {', '.join(missing)}, which PATH lacks"
    if os.geteuid() or subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode:
        return "a node needs root, with the right to make namespaces"
    return None


def first_task(storage: Path, image: str, folder: Path) -> FirstTask:
    """`storage` is that of a docker-registry, and `image` is REPOSITORY:TAG or REPOSITORY@DIGEST in it."""
    done = timed(*_UNSHARE, sys.executable, "-m", __name__, storage, image, folder, cwd=REPOSITORY, limit=600)
    if done.cut_short:
        raise BenchmarkError(f"{image} returned no task in ten minutes:\n{done.stderr[-3000:]}")
    return FirstTask(**json.loads(done.stdout))


def _start_containerd(folder: Path) -> None:
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)
    # These are its defaults, but for the folders that it would make on the host.
    (config := folder / "containerd.toml").write_text(
        "version = 2\n"
        f"root = {json.dumps(str(folder / 'containerd'))}\n"
        'plugins."io.containerd.internal.v1.opt".path = "/run/opt"\n'
        'plugins."io.containerd.grpc.v1.cri".cni.conf_dir = "/run/cni"\n'
    )
    with (log := folder / "containerd.log").open("w") as file:
        daemon = subprocess.Popen(["containerd", "--config", config], stdout=file, stderr=file)
    while _ask_for_images("ListImages", b""):
        if daemon.poll() is not None:
            raise BenchmarkError(f"containerd did not start:\n{log.read_text()[-2000:]}")
        time.sleep(0.1)


def _ask_for_images(method: str, message: bytes) -> str | None:
    """Call the gRPC service that the kubelet calls, and return the error if there is one.

    `ctr pull` will not do, because it unpacks nothing until it has downloaded everything.
    """
    done = subprocess.run(
        [
            *("curl", "--silent", "--show-error", "--http2-prior-knowledge", "--unix-socket", _SOCKET),
            *("--header", "Content-Type: application/grpc", "--header", "TE: trailers"),
            *("--data-binary", "@-", "--dump-header", "-", "--output", os.devnull),
            f"http://localhost/runtime.v1.ImageService/{method}",
        ],
        input=struct.pack(">xI", len(message)) + message,
        capture_output=True,
    )
    answer = (done.stdout + done.stderr).decode(errors="replace")
    return None if "grpc-status: 0" in answer else answer or "there was no answer"


def _first_field(value: bytes) -> bytes:
    """A protobuf message whose first field is `value`, which must be shorter than 16 KB."""
    high, low = divmod(len(value), 128)
    return bytes([0x0A, low | 128, high] if high else [0x0A, low]) + value


def _run_task(image: str) -> float:
    """Return the moment of the task's answer, which is before the container has stopped."""
    head = f"ray start --head --node-ip-address={_ADDRESS} --object-store-memory=200000000"
    command = [
        *("ctr", "--address", _SOCKET, "--namespace", "k8s.io", "run", "--rm", "--net-host"),
        *("--mount", "type=tmpfs,src=tmpfs,dst=/dev/shm,options=mode=1777"),
        *("--env", "RAY_USAGE_STATS_ENABLED=0", "--env", f"RAY_AUTH_TOKEN={secrets.token_hex(16)}"),
        *(image, f"benchmark-{secrets.token_hex(6)}", "bash", "-c", f'{head} && python -c "$0"', _DRIVER),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as container:
        lines = [(time.monotonic(), line) for line in container.stdout or ()]
    for moment, line in lines:
        if line.strip() == _ANSWER:
            return moment
    raise BenchmarkError(f"{image} returned no task:\n{''.join(line for _, line in lines[-30:])}")


def _measure(storage: Path, image: str, folder: Path) -> FirstTask:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["ip", "address", "add", f"{_ADDRESS}/32", "dev", "lo"], check=True)
    (folder / "storage").symlink_to(storage)
    _start_containerd(folder)
    with running_registry(folder) as registry:
        reference = f"{registry}/{image}"
        started = time.monotonic()
        if error := _ask_for_images("PullImage", _first_field(_first_field(reference.encode()))):
            raise BenchmarkError(f"containerd could not pull {image}:\n{error}")
        pulled = time.monotonic()
        return FirstTask(pulled - started, _run_task(reference) - pulled)


def main() -> None:
    if os.getpid() != 1:
        sys.exit("error: this changes mounts and addresses; run python -m benchmarks serve --only first-task")
    # The first process of a namespace ignores a signal for which it has no handler.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    storage, image, folder = sys.argv[1:]
    try:
        print(json.dumps(asdict(_measure(Path(storage), image, Path(folder)))))
    except BenchmarkError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
