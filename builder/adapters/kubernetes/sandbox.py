"""The `Sandbox` of a cluster. A first pod tells what an engine's `inspect` would."""

import re
import secrets
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Any

from kubernetes.utils.quantity import parse_quantity

from builder.adapters import sandbox
from builder.adapters.host_names import APPEND, HostNames
from builder.adapters.kubernetes import faults
from builder.adapters.kubernetes.api import Api, RefusalError, Resource
from builder.adapters.kubernetes.execution import execute
from builder.adapters.kubernetes.lease import lease
from builder.adapters.kubernetes.pod_spec import (
    BASH,
    IMAGE_ENVIRONMENT,
    INIT_CONTAINER,
    WAS_OOM_KILLED,
    PodSpec,
)
from builder.adapters.kubernetes.pods import Pods, container_status
from builder.adapters.registry import Repository
from builder.adapters.sandbox import Capacity, ContainerOptions, Executed, UnavailableError
from builder.errors import ImagebuildError, SurroundingsError
from builder.model.activation import read_variables
from builder.model.layout import UID
from builder.model.platform import Platform
from builder.model.reference import Reference
from builder.once import Once
from builder.progress import log, track
from builder.threads import in_background

_FIRST = ContainerOptions("inspect")
_KILLED = 128 + 9
_REGISTRY_SECONDS = 10
_DESCRIBE = """uname -m
OMP_NUM_THREADS= OMP_THREAD_LIMIT= nproc
read -r _ kilobytes _ < /proc/meminfo; echo $kilobytes"""
# An image may lack tar, so this uses only bash. An empty name ends the list.
_WRITE = f"""while IFS= read -rd '' name && [ "$name" ] && IFS= read -rd '' text; do
    printf %s "$text" > {sandbox.SCRATCH}/"$name" || exit
done"""


@dataclass(frozen=True, eq=False)
class PodContainer:
    sandbox: "ClusterSandbox"
    pod: Resource

    @property
    def name(self) -> str:
        return str(self.pod["metadata"]["name"])

    @property
    def address(self) -> str:
        return str(self.pod["status"]["podIP"])

    def run(self, command: Sequence[str], stdin: bytes = b"") -> Executed:
        done = execute(self.sandbox.api, self.name, command, stdin, self.sandbox.pods.raise_fault)
        if done.code == _KILLED and command[-1] != WAS_OOM_KILLED:
            self.raise_fault()
        return done

    def script(self, script: str, *arguments: str, stdin: bytes = b"") -> bytes:
        done = self.run([*BASH, script, "-", *arguments], stdin)
        if done.code:
            cause = f"the pod {self.name} cannot be prepared: {done.stderr.strip()}"
            raise SurroundingsError(cause, "Check that the image has bash and coreutils.")
        return done.stdout

    def spawn(self, command: Sequence[str]) -> None:
        # With job control, the command does not inherit an ignored SIGINT.
        self.script('set -m; "$@" < /dev/null > /dev/null 2>&1 &', *command)

    def write(self, files: Mapping[str, str]) -> None:
        listing = "".join(f"{name}\0{text}\0" for name, text in files.items())
        self.script(_WRITE, stdin=listing.encode() + b"\0")

    def append_hosts(self, lines: Sequence[str]) -> None:
        self.script(APPEND, *lines)

    def stop(self) -> None:
        self.sandbox.stop(self)

    def raise_fault(self) -> None:
        # The pod's own watch looks once a second, and ends this command too when it finds a kill.
        if self.run([*BASH, WAS_OOM_KILLED]).code in (0, _KILLED):
            raise faults.out_of_memory(self.pod)


class ClusterSandbox:
    is_emulated = False
    allocates_gpus = True
    arbitrary_uid = sandbox.ARBITRARY_UID

    def __init__(self, api: Api, image: Reference, template: Resource, platform: Platform | None) -> None:
        self.api, self._image = api, image
        self._spec = PodSpec(template, str(image), secrets.token_hex(6), platform and platform.arch)
        self._containers: set[PodContainer] = set()
        self._with_gpus: PodContainer | None = None
        self._names, self._once, self._lease = HostNames(), Once(), ExitStack()

    def rehearse(self) -> None:
        """Raise the `RefusalError` that the template would meet, with its GPUs. Nothing is created."""
        self.api.require_rights()
        self.api.create("pods", self._spec.pod(replace(_FIRST, gpus=True)), dryRun="All")

    def open(self, wait_for_node: float) -> None:
        owner = self._lease.enter_context(lease(self.api, self._spec.run, self._spec.pod(_FIRST)))
        self.pods = Pods(self.api, self._spec.run, owner, wait_for_node)
        with track(f"pull {self._image} in the namespace {self.api.namespace}"):
            first = self._start_as_own_user()
        self._learn_from(first)
        first.stop()

    def _start_as_own_user(self) -> PodContainer:
        try:
            return self.start(_FIRST)
        except faults.RunsAsRootError as error:
            user = error.user
        if not self._spec.forbids_root:
            with suppress(RefusalError):
                plain = replace(self._spec, is_restricted=False)
                self.api.create("pods", plain.pod(_FIRST), dryRun="All")
                self._spec = plain
                return self.start(_FIRST)
        self._spec = replace(self._spec, uid=UID)
        first = self.start(_FIRST)
        found = first.run(["id", "-u", user]).stdout.strip()
        self._spec = replace(self._spec, uid=(found.isdigit() and int(found)) or UID)
        who = user if user == "root" else f"{user}, which is not a number"
        message = "%s runs as %s, so your pods need a runAsUser here; the checks run as uid %s"
        log.warning(message, self._image, who, self._spec.uid)
        return first

    def _learn_from(self, first: PodContainer) -> None:
        machine, cores, kilobytes = first.script(_DESCRIBE).decode().split()
        self.platform = Platform.of_machine(machine)
        limits = {name: float(parse_quantity(amount)) for name, amount in faults.limits(first.pod).items()}
        memory = int(limits.get("memory") or int(kilobytes) * 1024)
        self._capacity = Capacity(min(limits.get("cpu") or int(cores), int(cores)), memory)
        self.variables = read_variables(first.run(["cat", "/proc/self/environ"]).stdout)
        # The init container has none of the template's variables, but a webhook may have given it some.
        prepare = next(each for each in first.pod["spec"]["initContainers"] if each["name"] == INIT_CONTAINER)
        added = {"HOSTNAME", *(each["name"] for each in prepare.get("env", ()))}
        self.image_variables = {
            name: value
            for name, value in read_variables(first.run(["cat", IMAGE_ENVIRONMENT]).stdout).items()
            if name not in added and not re.match("KUBERNETES_(PORT|SERVICE)", name)
        }
        self._pin(container_status(first.pod)["imageID"])
        self.digest = self._image.digest
        self._spec = replace(self._spec, image=str(self._image), arch=self.platform.arch)

    def _pin(self, image_id: str) -> None:
        """Give the later pods the digest that the first pulled, in case the tag moves meanwhile."""
        name, _, digest = image_id.rpartition("://")[2].partition("@")
        if not self._image.digest and digest:
            pulled = Reference(name)
            if (pulled.registry, pulled.repository) == (self._image.registry, self._image.repository):
                log.info("%s is %s", self._image, digest)
                self._image = replace(self._image, digest=digest)

    @property
    def _config(self) -> dict[str, Any] | None:
        """A pod cannot see its image's labels or history. Only the registry has them, if it lets us in."""

        def read() -> dict[str, Any] | None:
            try:
                found = in_background(lambda: Repository(self._image).read_image(self._image, self.platform))
                image = found.result(_REGISTRY_SECONDS)
                return image.config if image else None
            except (ImagebuildError, TimeoutError, ValueError, LookupError) as error:
                log.debug("the configuration of %s cannot be read from here: %r", self._image, error)
                return None

        return self._once("config", read)

    def labels(self) -> dict[str, str] | None:
        return None if self._config is None else (self._config.get("config") or {}).get("Labels") or {}

    def history(self) -> list[str] | None:
        if self._config is None:
            return None
        return [entry.get("created_by", "") for entry in self._config.get("history") or ()]

    def capacity(self) -> Capacity:
        return self._capacity

    def start(self, options: ContainerOptions) -> PodContainer:
        if options.gpus and not self._spec.has_gpus:
            raise UnavailableError("the pods ask for no GPU; give a pod template that does, with --pod")
        if options.uid == 0 and self._spec.forbids_root:
            raise UnavailableError("the pod template forbids root")
        if options.gpus and self._with_gpus:
            self._with_gpus.stop()  # A check that crashed has left it, and there may be only one GPU.
        name = self._create(options)
        try:
            container = PodContainer(self, self.pods.wait_until_running(name))
        except faults.RunsAsRootError:
            self.pods.delete(name)
            raise
        if options.uid is not None and container.run(["id", "-u"]).stdout.split() != [b"%d" % options.uid]:
            container.stop()  # A webhook has changed it.
            raise UnavailableError(f"the cluster runs no pod as uid {options.uid}")
        self._containers.add(container)
        if options.host_name:
            self._names.add(container, options.host_name)
        if options.gpus:
            self._with_gpus = container
        return container

    def _create(self, options: ContainerOptions) -> str:
        try:
            return str(self.pods.create(self._spec.pod(options))["metadata"]["name"])
        except RefusalError as error:
            # The first pod was admitted, and this one differs in its user.
            is_policy = error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, 422)
            if options.uid is None or not is_policy or faults.is_about_quota(error):
                raise faults.refusal(error) from None
            log.debug("%s", error.cause)
            who = f"uid {options.uid}" if options.uid else "root"
            raise UnavailableError(f"the namespace {self.api.namespace} admits no pod as {who}") from None

    def stop(self, container: PodContainer) -> None:
        self._names.remove(container)
        self._containers.discard(container)
        self.pods.delete(container.name)

    def raise_fault(self) -> None:
        for container in list(self._containers):
            container.raise_fault()

    def close(self) -> None:
        self._lease.close()
