"""Find the cause of a crash: the original exception, and the package that raised it.

Ray's own message is often about something else: when an agent dies, the raylet blames grpcio.
So the dying process's log is read. The table of known incompatibilities only improves the advice.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch

from builder.model.checks import Package
from builder.model.incompatibilities import Incompatibility, known_incompatibilities
from builder.stages.verify.definitions import Failure
from builder.stages.verify.inspection import InspectedImage
from builder.stages.verify.node import EXIT_FILE, START_LOG
from builder.stages.verify.pod import Crash, Pod
from builder.stages.verify.testbed import Testbed
from builder.stages.verify.tracebacks import Traceback, plain, tracebacks

# The process behind each log file, in order of priority: when one dies, the later ones fail too.
_PROCESSES = {
    "dashboard_agent*": "the dashboard agent",
    "runtime_env_agent*": "the runtime env agent",
    "agent-*": "an agent",
    "dashboard*": "the dashboard",
    "ray_client_server*": "the Ray Client server",
    "*monitor.*": "the monitor",
    "raylet.*": "a process of the raylet",
    "ray_start.log": "ray start",
    "runtime_env_setup*": "the runtime env's set-up",
    "serve/*": "Serve",
    "job-driver-*": "the job",
    "worker-*": "a worker",
}
_INSTALLER_ERROR = re.compile(r"^\s*(?:ERROR:|error:|×) .+", re.M)
_MISSING = re.compile(r"No module named '([\w.]+)'|(\S+): cannot open shared object file")


@dataclass(frozen=True)
class Evidence:
    traceback: Traceback
    process: str | None = None
    log: str | None = None


def read_logs(pod: Pod, since: float = 0) -> dict[str, str]:
    """Ray's logs by name; with `since`, those written in the last so many seconds."""
    with suppress(Crash):
        return dict(pod.probe("logs", "the logs cannot be read", also=[START_LOG, EXIT_FILE], since=since))
    return {}


def diagnose(crash: Crash, testbed: Testbed, seconds: float, captured: Sequence[str]) -> Failure:
    """Explain a crash. The check ran for `seconds`, and `captured` is its misrouted proxy traffic."""
    what = f"{crash.what}: it did not finish in {crash.hung_after:.0f} s" if crash.hung_after else crash.what
    logs = [read_logs(node.pod, seconds) for node in testbed.nodes]
    evidence = best_evidence(crash.output, logs)
    seen = str(evidence.traceback) if evidence else _last_line(crash.output)
    if "SubprocessCalledProcessError" in seen and (match := _INSTALLER_ERROR.search(plain(crash.output))):
        seen = match[0].strip()[:240]  # Ray's exception says only that pip or uv failed.
    detail = f"{what} ({seen})" if seen else what
    package = _blame(crash, evidence)
    if captured and not package:
        return captured_by_proxy(testbed.image, detail, captured)
    all_output = "\n".join([crash.output, *(text for each in logs for text in each.values())])
    return advise(testbed.image, detail, evidence, package, all_output)


def best_evidence(output: str, logs: Sequence[Mapping[str, str]]) -> Evidence | None:
    """The traceback that best explains a failure, from a probe's output and each node's logs."""
    own = [Evidence(found) for found in tracebacks(output)[-1:]]
    logged = [
        (EXIT_FILE.rpartition("/")[2] in node, Evidence(found, process, name))
        for pattern, process in _PROCESSES.items()
        for node in logs
        for name, text in node.items()
        if fnmatch(name, pattern)
        for found in reversed(tracebacks(text))
    ]
    of_dead_nodes = [evidence for dead, evidence in logged if dead]
    candidates = [*of_dead_nodes, *own, *(evidence for _, evidence in logged)]
    causes = (evidence for evidence in candidates if not evidence.traceback.is_consequence)
    return next(causes, own[0] if own else None)


def _blame(crash: Crash, evidence: Evidence | None) -> Package | None:
    """The package to blame: that of the innermost frame outside Ray, or else of the object at fault."""
    if not evidence or evidence.traceback.is_consequence:
        return None
    files = evidence.traceback.files
    # Ignore Ray's callers: click runs every `ray` command, and is seldom at fault.
    last_of_ray = max((index for index, file in enumerate(files) if "-packages/ray/" in file), default=-1)
    paths = [
        *reversed(files[last_of_ray + 1 :]),
        *([crash.suspect] if crash.suspect and not evidence.log else []),
    ]
    # An import or attribute error names the module that lacks something.
    modules = re.findall(
        r"(?:from|module|named) '([\w.]+)'|'([\w.]+)\.\w+' object", evidence.traceback.message
    )
    with suppress(Crash):
        owner = crash.pod.probe(
            "owner", "", paths=paths, modules=["".join(each) for each in modules], near=files
        )
        return Package(*owner) if owner else None
    return None


def advise(
    image: InspectedImage, detail: str, evidence: Evidence | None, package: Package | None, output: str
) -> Failure:
    where = f" in the log of {evidence.process} ({evidence.log})" if evidence and evidence.log else ""
    cause = f"the exception{where} comes from {package}" if package else where and f"the exception is{where}"
    if row := _known_incompatibility(image, package, output):
        package = package if package and package.name == row.package else image.main.package(row.package)
        cause = f"{package} does not work with" if package else f"{row.package} is missing, and needed by"
        cause += f" Ray {image.ray} (known as {row.id})"
        remedy = _constrain(image, row.constraint, "pip" if row.missing else "constraints")
    elif lacking := _MISSING.search(detail):
        remedy = f"install the package that provides {lacking[1] or lacking[2]}"
    elif package:
        remedy = f"try another release of it: {_constrain(image, f'{package.name}<{package.version}')}"
    else:
        remedy = "read Ray's logs" if evidence else "read Ray's logs; on a slow machine, raise --timeout"
    detail += f", from {package}" if package else ""
    return Failure(detail, remedy, cause=cause or None, package=package)


def captured_by_proxy(image: InspectedImage, detail: str, captured: Sequence[str]) -> Failure:
    return Failure(
        detail,
        image.remedy(
            spec="set the proxy with [runtime] proxy and no-proxy in {spec}, and not with env",
            dockerfile="list localhost, 127.0.0.1, .svc, .cluster.local and the pods' address range "
            "in no_proxy and NO_PROXY; "
            "for Ray Client, add the pod's own address when it starts",
        ),
        cause=f"the cluster's own traffic goes to the proxy: {', '.join(list(dict.fromkeys(captured))[:3])}",
    )


def _known_incompatibility(
    image: InspectedImage, package: Package | None, output: str
) -> Incompatibility | None:
    """The known incompatibility that fits the image, and either the blamed package or the output."""
    rows = [
        row
        for row in known_incompatibilities()
        if row.applies_to(image.ray, image.main.python_version)
        and (row.is_bad(found.version) if (found := image.main.package(row.package)) else row.missing)
    ]
    rows = [row for row in rows if not package or row.package == package.name or row.missing] or rows
    fitting = [row for row in rows if row.reproduction.expect in output]
    return next(iter(fitting or [row for row in rows if package and row.package == package.name]), None)


def _constrain(image: InspectedImage, requirement: str, key: str = "constraints") -> str:
    return image.remedy(
        spec=f'add "{requirement}" to {key} in {{spec}}, then run imagebuild lock',
        dockerfile=f'install "{requirement}" in the image',
    )


def _last_line(output: str) -> str:
    lines = plain(output).strip().splitlines()
    return lines[-1].strip()[:240] if lines else ""
