"""Find the cause of a crash: the original exception, and the package that raised it.

Ray's own message is often about something else: when an agent dies, the raylet blames grpcio.
So the dying process's log is read.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch

from builder.model.checks import Package
from builder.stages.verify.advice import Blame, Symptom, advise, captured_by_proxy
from builder.stages.verify.definitions import Failure
from builder.stages.verify.inspection import InspectedImage
from builder.stages.verify.node import EXIT_FILE, START_LOG, Node
from builder.stages.verify.pod import Crash, Pod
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
# The logs of the server that each of these probes asks.
_SERVERS = {"serve": "serve/*", "dashboard": "dashboard*"}
# The probes that may write these logs. A user's own driver may write any.
_WRITERS = {"serve/*": ("serve", "serve_config", "driver"), "job-driver-*": ("job", "dashboard", "driver")}
_OF_A_JOB = re.compile(r"(?:worker-\w+|runtime_env_setup)-(?!f{8})([0-9a-f]{8})\b")
_WORKER_DIED = re.compile(r"ActorDiedError|RayActorError|WorkerCrashedError")
_ACTOR_DID_NOT_START = "Exception raised in creation task"
_FATAL_SIGNAL = re.compile(r"\*\*\* (SIG(?:SEGV|ABRT|ILL|BUS|FPE)) received")
_INSTALLER_ERROR = re.compile(r"^\s*(?:ERROR:|error:|×) .+", re.M)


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


def diagnose(
    crash: Crash, image: InspectedImage, nodes: Sequence[Node], seconds: float, captured: Sequence[str]
) -> Failure:
    """Explain a crash. The check used `nodes` for `seconds`, and `captured` is its misrouted traffic."""
    what = f"{crash.what}: it did not finish in {crash.hung_after:.0f} s" if crash.hung_after else crash.what
    logs = own_logs([read_logs(node.pod, seconds) for node in nodes], crash.probe, crash.pid)
    evidence = best_evidence(crash.output, logs, crash.probe)
    seen = str(evidence.traceback) if evidence else _last_line(crash.output)
    # These exceptions of Ray's say only that another process failed.
    if "SubprocessCalledProcessError" in seen and (match := _INSTALLER_ERROR.search(plain(crash.output))):
        seen = match[0].strip()[:240]
    elif _WORKER_DIED.match(seen) and (signal := _fatal_signal(logs)):
        seen = f"a worker crashed with {signal}"
    detail = f"{what} ({seen})" if seen else what
    blame = _blame(crash, evidence)
    if captured and not blame and (not evidence or evidence.traceback.may_be_network):
        return captured_by_proxy(image, detail, captured)
    where = f" in the log of {evidence.process} ({evidence.log})" if evidence and evidence.log else ""
    # A row's symptom counts only in this failure's own words, and not in some other process's log.
    shown = f"{detail}\n{plain(crash.output)}\n{evidence.traceback.message if evidence else ''}"
    return advise(image, Symptom(detail, shown, where, blame, hung=bool(crash.hung_after)))


def own_logs(logs: Sequence[Mapping[str, str]], probe: str, pid: int | None) -> list[dict[str, str]]:
    """Leave out what other checks' jobs wrote. If the probe was a driver, its log's name tells its job."""
    of_driver = re.compile(rf"python-core-driver-([0-9a-f]{{8}})\w*_{pid}\.log")
    jobs = {found[1] for node in logs for found in map(of_driver.fullmatch, node) if found}

    def is_own(name: str) -> bool:
        if of_a_job := _OF_A_JOB.match(name):
            return not jobs or of_a_job[1] in jobs or probe == "driver"
        return all(probe in probes for pattern, probes in _WRITERS.items() if fnmatch(name, pattern))

    return [{name: text for name, text in node.items() if is_own(name)} for node in logs]


def best_evidence(output: str, logs: Sequence[Mapping[str, str]], probe: str = "") -> Evidence | None:
    """The traceback that best explains a failure, from a probe's output and each node's logs."""
    last = next(reversed(tracebacks(output)), None)
    own = [Evidence(last)] if last else []
    logged = [
        (EXIT_FILE.rpartition("/")[2] in node, Evidence(found, process, name))
        for pattern, process in _PROCESSES.items()
        for node in logs
        for name, text in node.items()
        if fnmatch(name, pattern)
        for found in reversed(tracebacks(text))
    ]
    of_dead_nodes = [evidence for dead, evidence in logged if dead]
    # The server that gave a wrong answer, or could not deploy, knows why.
    server = _SERVERS.get(probe) if last and (last.is_wrong_answer or last.is_failed_deployment) else None
    of_server = [evidence for _, evidence in logged if server and fnmatch(evidence.log or "", server)]
    of_actors = []
    if last and last.is_raised_by_ray:
        # RLlib goes on without an actor that could not start, and then stumbles in its own code.
        not_started = {name for name, text in _worker_logs(logs) if _ACTOR_DID_NOT_START in text}
        of_actors = [evidence for _, evidence in logged if evidence.log in not_started]
    candidates = [*of_dead_nodes, *of_server, *of_actors, *own, *(evidence for _, evidence in logged)]
    causes = (evidence for evidence in candidates if not evidence.traceback.is_consequence)
    return next(causes, own[0] if own else None)


def _blame(crash: Crash, evidence: Evidence | None) -> Blame | None:
    """The package of the innermost frame outside Ray, or else of the object at fault, and its user."""
    if not evidence or evidence.traceback.is_consequence:
        return None
    found = evidence.traceback

    def owner(paths: Sequence[str], modules: Sequence[str] = ()) -> Package | None:
        with suppress(Crash):
            if named := crash.pod.probe("owner", "", paths=paths, modules=modules, near=found.files):
                return Package(*named)
        return None

    # Ignore Ray's callers: click runs every `ray` command, and is seldom at fault.
    last_of_ray = found.last_of_ray
    suspect = [crash.suspect] if crash.suspect and not evidence.log else []
    raiser = owner([*reversed(found.files[last_of_ray + 1 :]), *suspect])
    # An import or attribute error names the module that lacks something.
    modules = re.findall(r"(?:from|module|named) '([\w.]+)'|'([\w.]+)\.\w+' object", found.message)
    lacker = owner([], ["".join(each) for each in modules]) if modules else None
    importer = owner([found.files[found.importing]]) if found.importing > last_of_ray else None
    if lacker and raiser and lacker != raiser:
        return Blame(lacker, user=raiser, used=lacker)
    if importer and raiser and importer != raiser:
        # Nothing of Ray's is involved yet, so the module's own code is what the other package refuses.
        return Blame(importer, user=importer, used=raiser)
    return Blame(package) if (package := lacker or raiser) else None


def _worker_logs(logs: Sequence[Mapping[str, str]]) -> list[tuple[str, str]]:
    return [(name, text) for node in logs for name, text in node.items() if fnmatch(name, "worker-*")]


def _fatal_signal(logs: Sequence[Mapping[str, str]]) -> str | None:
    texts = (text for _, text in _worker_logs(logs))
    return next((found[1] for found in map(_FATAL_SIGNAL.search, texts) if found), None)


def _last_line(output: str) -> str:
    lines = plain(output).strip().splitlines()
    return lines[-1].strip()[:240] if lines else ""
