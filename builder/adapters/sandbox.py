"""Containers on a private network with no route out, all removed together."""

import signal
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import requests
from docker.errors import DockerException

from builder.adapters.engine import OWNER_LABEL, Container, Engine, engine_errors, unique_name

# The engine's DNS forwards unknown names to the host's. Forward them to loopback, where nothing answers.
_NO_EXTERNAL_DNS = {"dns": ["127.0.0.1"], "dns_search": ["."], "dns_opt": ["timeout:1", "attempts:1"]}
# Even an internal network reaches the host, unless the host has no address on it.
_NO_HOST = {"com.docker.network.bridge.inhibit_ipv4": "true"}


class Sandbox:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._network: str | None = None
        self._containers = ExitStack()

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
        network = self._network or self._create_network()
        return self._containers.enter_context(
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

    def close(self) -> None:
        with ExitStack() as restore:
            # Ignore signals meanwhile, so that a second Ctrl-C cannot cut the clean-up short.
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    restore.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN))
            self._containers.close()
            if self._network:
                with suppress(DockerException, requests.RequestException):
                    self.engine.api.remove_network(self._network)

    def _create_network(self) -> str:
        # Choose the name first, so that clean-up finds the network if creation is interrupted.
        self._network = unique_name("network")
        with engine_errors("create a network"):
            self.engine.api.create_network(
                self._network, internal=True, options=_NO_HOST, labels={OWNER_LABEL: ""}
            )
        return self._network
