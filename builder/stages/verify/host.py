"""testinfra's `host` for a pod, through the engine's socket: testinfra's own needs the docker command."""

from typing import Any

from testinfra.backend.base import BaseBackend, CommandResult
from testinfra.host import Host

from builder.stages.verify.pod import Pod


class _PodBackend(BaseBackend):  # type: ignore[misc]
    NAME = "imagebuild"

    def __init__(self, pod: Pod) -> None:
        super().__init__(pod.name)
        self._pod = pod

    def run(self, command: str, *args: str, **kwargs: Any) -> CommandResult:
        command = self.get_command(command, *args)
        output = self._pod.container.stream(["/bin/sh", "-c", command])
        stdout = b"".join(output)
        done = output.finish()
        return self.result(done.code, command.encode(), stdout, done.stderr)

    def get_encoding(self) -> str:
        return "utf-8"


def host_of(pod: Pod) -> Host:
    backend = _PodBackend(pod)
    host = Host(backend)
    backend.set_host(host)
    return host
