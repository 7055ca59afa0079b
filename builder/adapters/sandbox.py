"""Containers on a private network with no route out, all removed together."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Lock
from typing import Any

from builder.adapters.engine import Container, Engine, engine_errors
from builder.errors import SurroundingsError

# The engine's DNS forwards unknown names to the host's. Forward them to loopback, where nothing answers.
_NO_EXTERNAL_DNS = {"dns": ["127.0.0.1"], "dns_search": ["."], "dns_opt": ["timeout:1", "attempts:1"]}
# Even an internal network reaches the host, unless the host has no address on it.
_NO_HOST = {"com.docker.network.bridge.inhibit_ipv4": "true"}


class Sandbox:
    """Several threads may use it at once."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._network: str | None = None
        self._network_removal = ExitStack()
        self._removals: list[ExitStack] = []
        # `close` waits for a container that is starting, since the network cannot go before it.
        self._starting = Lock()
        self._is_closed = False

    def start(
        self,
        image: str,
        command: Sequence[str],
        *,
        aliases: Sequence[str] = (),
        host_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Container:
        """A running container, which the others can reach under its aliases. Options are the SDK's."""
        with self._starting:
            if self._is_closed:
                raise SurroundingsError("the containers' network has been removed", "Run the command again.")
            network = self._network = self._network or self._network_removal.enter_context(
                self.engine.network(internal=True, options=_NO_HOST)
            )
            self._removals.append(removal := ExitStack())
            return removal.enter_context(
                self.engine.container(
                    image,
                    command,
                    network=network,
                    networking_config={"EndpointsConfig": {network: {"Aliases": list(aliases)}}},
                    host_options={**_NO_EXTERNAL_DNS, **(host_options or {})},
                    **options,
                )
            )

    def address(self, container: Container) -> str:
        with engine_errors("inspect a container"):
            networks = self.engine.api.inspect_container(container.name)["NetworkSettings"]["Networks"]
        return str(networks[self._network]["IPAddress"])

    def spawn(self, container: Container, command: Sequence[str]) -> None:
        """Start a command and leave it running."""
        with engine_errors(f"run {command[0]}"):
            created = self.engine.api.exec_create(container.name, list(command))
            self.engine.api.exec_start(created["Id"], detach=True)

    def stop(self, container: Container) -> None:
        with engine_errors("stop a container"):
            self.engine.api.kill(container.name)

    def history(self, image: str) -> list[str]:
        """The command that made each layer, oldest first."""
        with engine_errors(f"read the history of {image}"):
            return [entry["CreatedBy"] for entry in reversed(self.engine.api.history(image))]

    def capacity(self) -> tuple[int, int]:
        """The engine's cores, and its memory in bytes."""
        with engine_errors("describe itself"):
            about = self.engine.api.info()
        return int(about.get("NCPU") or 1), int(about.get("MemTotal") or 0)

    def close(self) -> None:
        with self._starting:
            self._is_closed = True
        with self._network_removal, ThreadPoolExecutor() as pool:
            list(pool.map(ExitStack.close, self._removals))
