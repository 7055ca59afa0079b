"""A sandbox in a container engine: a private network with no route out."""

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from threading import Lock
from typing import Any

from builder.adapters import archive, sandbox
from builder.adapters.engine import Container, Engine, engine_errors
from builder.adapters.host_names import APPEND, HostNames
from builder.adapters.sandbox import Capacity, ContainerOptions, Executed, UnavailableError
from builder.errors import SurroundingsError
from builder.once import Once

# The engine's DNS forwards unknown names to the host's. Forward them to loopback, where nothing answers.
_NO_EXTERNAL_DNS = {"dns": ["127.0.0.1"], "dns_search": ["."], "dns_opt": ["timeout:1", "attempts:1"]}
# Even an internal network reaches the host, unless the host has no address on it.
_NO_HOST = {"com.docker.network.bridge.inhibit_ipv4": "true"}
# The request that `docker run --gpus all` sends, and the error when there is no toolkit, driver or device.
_ALL_GPUS = {"device_requests": [{"Count": -1, "Capabilities": [["gpu"]]}]}
_NO_GPU = re.compile(r"select device driver|nvidia|nvml|\bCDI\b|\bGPU\b", re.I)
# A rootless engine maps only 65,536 ids.
_MAPPED_UID = 60068
# The exit code of getent.
_UNKNOWN_HOST = 2


@dataclass(frozen=True)
class EngineContainer:
    container: Container
    address: str
    names: HostNames

    def run(self, command: Sequence[str]) -> Executed:
        output = self.container.stream(command)
        stdout = b"".join(output)
        done = output.finish()
        return Executed(done.code, stdout, done.stderr)

    def spawn(self, command: Sequence[str]) -> None:
        with engine_errors(f"run {command[0]}"):
            created = self.container.api.exec_create(self.container.name, list(command))
            self.container.api.exec_start(created["Id"], detach=True)

    def write(self, files: Mapping[str, str]) -> None:
        entries = (
            archive.Entry(f"{sandbox.SCRATCH[1:]}/{name}", archive.Inline(text.encode()))
            for name, text in files.items()
        )
        self.container.upload("/", b"".join(archive.tar_stream(archive.arranged(entries))))

    def append_hosts(self, lines: Sequence[str]) -> None:
        self.container.run(["bash", "-c", APPEND, "-", *lines], user="0")

    def stop(self) -> None:
        self.names.remove(self)
        with engine_errors("stop a container"):
            self.container.api.kill(self.container.name)


def _digest_of(reference: str, pulled_as: Sequence[str]) -> str | None:
    """The reference's own digest, or else the only one that the engine knows for the image."""
    digests = {each.partition("@")[2] for each in ([reference] if "@" in reference else pulled_as)}
    return digests.pop() if len(digests) == 1 else None


class EngineSandbox:
    allocates_gpus = False

    def __init__(self, engine: Engine, reference: str, about: Mapping[str, Any]) -> None:
        """`about` is what the engine's `inspect` says of the image."""
        self._engine, self._reference, self._image = engine, reference, about["Id"]
        self.platform = sandbox.supported_platform(reference, f"{about['Os']}/{about['Architecture']}")
        if not engine.can_run(self.platform):
            raise SurroundingsError(
                f"{reference} is for {self.platform}, which this {engine.platform} engine cannot emulate",
                "Verify it on an engine of that architecture.",
            )
        self.digest = _digest_of(reference, about.get("RepoDigests") or ())
        self.is_emulated = self.platform is not engine.platform
        self.arbitrary_uid = _MAPPED_UID if engine.is_rootless else sandbox.ARBITRARY_UID
        self._config = about["Config"] or {}
        self.image_variables = dict(setting.partition("=")[::2] for setting in self._config.get("Env") or ())
        self.variables = self.image_variables
        self._network: str | None = None
        self._network_removal = ExitStack()
        self._removals: list[ExitStack] = []
        # `close` waits for a container that is starting, since the network cannot go before it.
        self._starting = Lock()
        self._is_closed = False
        self._names, self._once = HostNames(), Once()

    def labels(self) -> dict[str, str]:
        return self._config.get("Labels") or {}

    def history(self) -> list[str]:
        with engine_errors(f"read the history of {self._reference}"):
            return [entry["CreatedBy"] for entry in reversed(self._engine.api.history(self._image))]

    def capacity(self) -> Capacity:
        about = self._engine.info
        return Capacity(int(about.get("NCPU") or 1), int(about.get("MemTotal") or 0))

    def start(self, options: ContainerOptions) -> EngineContainer:
        try:
            container = self._start(options)
        except SurroundingsError as error:
            if "bash" in error.cause and "not found" in error.cause:
                raise sandbox.no_bash(self._reference) from None
            if options.gpus and _NO_GPU.search(error.cause):
                raise UnavailableError("the engine has no NVIDIA GPU to give") from None
            raise
        for folder in options.empty_folders:
            # A tmpfs mounted over an existing folder keeps that folder's mode, but not its owner.
            container.run(["chmod", "1777", folder], user="0")
        with engine_errors("inspect a container"):
            networks = self._engine.api.inspect_container(container.name)["NetworkSettings"]["Networks"]
        started = EngineContainer(container, networks[self._network]["IPAddress"], self._names)
        # On Podman 4.3, the containers of such a network cannot look up each other's names.
        look_up = ["getent", "hosts", options.host_name]
        if options.host_name and self._once("no DNS", lambda: container.run(look_up).code == _UNKNOWN_HOST):
            self._names.add(started, options.host_name)
        return started

    def _start(self, options: ContainerOptions) -> Container:
        host_options = {
            "shm_size": sandbox.SHARED_MEMORY_BYTES,
            "tmpfs": dict.fromkeys(options.empty_folders, "exec,mode=1777"),
            **_NO_EXTERNAL_DNS,
            **(_ALL_GPUS if options.gpus else {}),
        }
        aliases = [options.host_name] if options.host_name else []
        with self._starting:
            if self._is_closed:
                raise SurroundingsError("the containers' network has been removed", "Run the command again.")
            network = self._network = self._network or self._network_removal.enter_context(
                self._engine.network(internal=True, options=_NO_HOST)
            )
            self._removals.append(removal := ExitStack())
            return removal.enter_context(
                self._engine.container(
                    self._image,
                    ["bash", "-c", f"sleep {sandbox.LIFETIME_SECONDS} & wait"],
                    network=network,
                    networking_config={"EndpointsConfig": {network: {"Aliases": aliases}}},
                    host_options=host_options,
                    environment=dict(options.variables),
                    user=":".join(str(id) for id in (options.uid, options.gid) if id is not None) or None,
                    healthcheck={"test": ["NONE"]},
                )
            )

    def raise_fault(self) -> None:
        """The engine sets no limits, so it ends no container by itself."""

    def close(self) -> None:
        with self._starting:
            self._is_closed = True
        with self._network_removal, ThreadPoolExecutor() as pool:
            list(pool.map(ExitStack.close, self._removals))
