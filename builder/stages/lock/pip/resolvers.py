"""Runs uv or pip-tools on a `PipProblem`, and reads the `Resolution`."""

import re
import sys
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version as installed_version
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version
from uv import find_uv_bin

from builder.adapters import http
from builder.adapters.credentials import with_login
from builder.adapters.gateway import HOST, gateway
from builder.adapters.index import IndexFile
from builder.adapters.process import Finished, redact, run
from builder.errors import ImagebuildError, InputError, RefusedError, SurroundingsError
from builder.model.dependency import Dependency
from builder.model.lock import PipPackage
from builder.model.locking import Resolver
from builder.model.platform import Platform
from builder.model.sources import PYPI
from builder.progress import log
from builder.stages.lock.conda.tools import local_python
from builder.stages.lock.conflicts import ConflictError, mentioned
from builder.stages.lock.job import LockJob
from builder.stages.lock.pip.releases import Releases

# The newest manylinux that uv has a name for.
_UV_NEWEST_GLIBC = 40

BY_CONDA = "installed by conda"
"""The `reason` of a dependency that represents an `Installed` package in a conflict."""


@dataclass(frozen=True)
class Installed:
    """A distribution that conda owns."""

    name: str
    version: str
    requires: Sequence[str]


@dataclass(frozen=True)
class PipProblem:
    releases: Releases
    requirements: Sequence[Dependency]
    limits: Sequence[Dependency] = ()
    prefer: Mapping[str, str] = field(default_factory=dict)
    installed: Sequence[Installed] = ()
    claims: Mapping[str, str] = field(default_factory=dict)
    """The source of each package that must not come from its usual one."""
    direct: Mapping[str, PipPackage] = field(default_factory=dict)
    """Files in the cache, each the only candidate for its name."""
    wheels_only: bool = False

    @property
    def python(self) -> str:
        return self.releases.python

    @property
    def fixed(self) -> set[str]:
        """The names whose version the resolver cannot choose."""
        return {each.name for each in self.installed} | self.direct.keys()


@dataclass(frozen=True)
class Resolution:
    versions: dict[str, str]
    needs: dict[str, set[str]]
    unknown_extras: list[tuple[str, str]]


def resolve(job: LockJob, problem: PipProblem) -> Resolution:
    if job.options.resolver is Resolver.UV:
        return resolve_with_uv(job, problem)
    folder = job.folder()
    done = _run_pip_tools(job, problem, folder)
    if done.code:
        # uv's explanation names every requirement in a conflict, so let uv raise the error.
        resolve_with_uv(job, problem)
        raise RefusedError(f"pip-tools found no solution:\n{done.tail()}", "uv finds one: use --resolver uv.")
    return _read_resolution(folder, problem, done)


def resolve_with_uv(job: LockJob, problem: PipProblem) -> Resolution:
    folder = job.folder()
    glibc = min(Version(job.glibc).minor, _UV_NEWEST_GLIBC)
    arguments = [
        *_write_inputs(job, folder, problem),
        f"--python-version={problem.python}",
        f"--python-platform={job.platform.machine}-manylinux_2_{glibc}",
        *([f"--exclude-newer={job.cutoff.isoformat()}"] if job.cutoff else []),
        *(["--only-binary=:all:"] if problem.wheels_only else []),
        *(["--refresh"] if job.gone else []),
    ]
    done = run_uv(job, arguments, folder, problem.claims)
    if done.code:
        raise _explain(job, problem, done)
    return _read_resolution(folder, problem, done)


def run_uv(job: LockJob, arguments: Sequence[str], folder: Path, claims: Mapping[str, str]) -> Finished:
    """Run `uv pip compile` on the job's sources. They apply to an sdist's build requirements too."""
    command = [find_uv_bin(), "pip", "compile", "--python", sys.executable, "--no-python-downloads"]
    plain = not (job.cutoff or job.sources.indexes or claims)
    # uv reports a malformed requirement that it repaired only in its log.
    env = _environment(job, through_gateway=not plain) | {"RUST_LOG": "uv_pypi_types=warn"}
    with nullcontext() if plain else gateway(partial(_page_for_uv, job, claims)) as first_index:
        env |= {"UV_INDEX": first_index} if first_index else {}
        done = run([*command, *arguments], env=env, cwd=folder)
    for found in re.finditer(
        r"Fixing invalid requirement .*before: `([^`]+)`; after: `([^`]+)`", done.stderr
    ):
        log.warning("an old wheel has the malformed requirement %s, which is read as %s", *found.groups())
    return replace(done, stderr=re.sub(r"(?m)^.*\bWARN .*\n", "", done.stderr))


def _page_for_uv(job: LockJob, claims: Mapping[str, str], name: str) -> list[IndexFile] | None:
    """The gateway's page for uv. None if PyPI's own page will do, since uv caches only those."""
    source = claims.get(name) or job.source_of(name)
    if source == PYPI and not job.cutoff:
        return None
    offered = [file for file in job.page(source, name) if job.offers(file.sha256, file.uploaded)]
    by_uv = (file.uploaded and job.cutoff and file.uploaded <= job.cutoff for file in offered)
    return None if source == PYPI and all(by_uv) else offered


def _page_for_pip(problem: PipProblem, name: str) -> list[IndexFile]:
    """The gateway's page for pip, which would mix indexes. Unusable files would slow it down."""
    releases = problem.releases
    everything = releases.of(canonicalize_name(name), problem.claims.get(name)).values()
    return [file for files in everything for file in files if releases.rank(file.filename) is not None]


def _run_pip_tools(job: LockJob, problem: PipProblem, folder: Path) -> Finished:
    if sys.platform != "linux" or job.platform is not Platform.of_machine():
        cause = f"pip-tools resolves only for the machine that runs it, which is not {job.platform}"
        raise InputError(cause, "Choose this machine's platform with --platform, or use --resolver uv.")
    command = [
        *_pip_compile(job, problem.python),
        *_write_inputs(job, folder, problem),
        *("--no-config", "--allow-unsafe", "--strip-extras", "--no-emit-options", "--verbose"),
        f"--cache-dir={job.project.cache.folder('pip-tools')}",
    ]
    env = _environment(job, through_gateway=True)
    env |= {"PIP_ONLY_BINARY": ":all:"} if problem.wheels_only else {}
    with gateway(partial(_page_for_pip, problem)) as index:
        return run(command, env=env | {"PIP_INDEX_URL": index}, cwd=folder, timeout=3600)


def _pip_compile(job: LockJob, python: str) -> list[str]:
    """pip-tools resolves for the Python that runs it, so it may need one of the image's version."""
    if Version(python).release[:2] == sys.version_info[:2]:
        return [sys.executable, "-m", "piptools", "compile"]
    tool = f"pip-tools=={installed_version('pip-tools')}"
    interpreter = ["--no-python-downloads", f"--python={local_python(job, python)}"]
    return [find_uv_bin(), "tool", "run", *interpreter, f"--from={tool}", "pip-compile"]


def _environment(job: LockJob, *, through_gateway: bool) -> dict[str, str]:
    # Try the index with our HTTP client first. It gives clearer errors and can get a login from keyring.
    job.page(job.source_of("ray"), "ray")
    cache, env = job.project.cache, http.tool_environment()
    if through_gateway:
        env["no_proxy"] = env["NO_PROXY"] = ",".join(filter(None, (env.get("no_proxy"), HOST)))
    return env | {
        "UV_DEFAULT_INDEX": with_login(job.sources.pip_index(PYPI)),
        "UV_CACHE_DIR": str(cache.folder("uv")),
        "UV_TOOL_DIR": str(job.scratch / "uv-tools"),
        "UV_HTTP_TIMEOUT": str(http.TIMEOUT_SECONDS[1]),
        "UV_NO_WRAP": "1",
        "PIP_CACHE_DIR": str(cache.folder("pip")),
        "PIP_DEFAULT_TIMEOUT": str(http.TIMEOUT_SECONDS[1]),
        "PIP_NO_INPUT": "1",
    }


def _write_inputs(job: LockJob, folder: Path, problem: PipProblem) -> list[str]:
    """Write the input files, and return the arguments that both resolvers understand."""
    # These files are passed as constraints, so they stay out of an sdist's build environment.
    fixed = {each.name: _write_stub_wheel(folder, each) for each in problem.installed}
    fixed |= {name: job.named(pin) for name, pin in problem.direct.items()}
    files = {
        "requirements.in": [_line(dependency, with_extras=True) for dependency in problem.requirements],
        "constraints.in": [*map(_line, problem.limits), *(f"{n} @ {p.as_uri()}" for n, p in fixed.items())],
        # Both resolvers keep what they can of the pins in their output file.
        "pins.txt": [f"{name}=={version}" for name, version in problem.prefer.items() if name not in fixed],
    }
    for name, lines in files.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return [
        *("requirements.in", "--constraint=constraints.in", "--output-file=pins.txt"),
        *("--no-header", "--annotation-style=line"),
    ]


def _line(dependency: Dependency, *, with_extras: bool = False) -> str:
    """The dependency as a line of a requirements file, without its URL."""
    requirement = dependency.requirement
    extras = f"[{','.join(sorted(requirement.extras))}]" if with_extras and requirement.extras else ""
    marker = f"; {requirement.marker}" if requirement.marker else ""
    return f"{dependency.name}{extras}{requirement.specifier}{marker}"


def _write_stub_wheel(folder: Path, installed: Installed) -> Path:
    """Write an empty wheel for a conda package. It lists only its extras' needs; conda met the rest."""
    stem = f"{installed.name.replace('-', '_')}-{Version(installed.version)}"
    optional = [need for need in installed.requires if "extra" in need.partition(";")[2]]
    extras = sorted(set(re.findall(r"""extra\s*==\s*["']([^"']+)""", " ".join(optional))))
    metadata = [
        *("Metadata-Version: 2.1", f"Name: {installed.name}", f"Version: {installed.version}"),
        *(f"Provides-Extra: {extra}" for extra in extras),
        *(f"Requires-Dist: {need}" for need in optional),
    ]
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(metadata) + "\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    return path


def _read_resolution(folder: Path, problem: PipProblem, done: Finished) -> Resolution:
    log.debug("%s", done.tail(40))
    installed = {each.name: each.version for each in problem.installed}
    installed |= {name: pin.version for name, pin in problem.direct.items()}
    versions: dict[str, str] = {}
    needs: dict[str, set[str]] = {}
    for line in (folder / "pins.txt").read_text(encoding="utf-8").splitlines():
        if pin := re.match(r"(\w[\w.-]*)(?:===?([^\s;]+)| @ )", line):
            name, via = str(canonicalize_name(pin[1])), line.partition("# via ")[2]
            if not pin[2] and name not in installed:
                cause = f"{via} needs {name} from an address, which a lock cannot hold"
                raise RefusedError(cause, f"Use a release of it that asks for {name} by name and version.")
            versions[name] = pin[2] or installed[name]
            for parent in via.split(", "):
                needs.setdefault(canonicalize_name(parent.strip()), set()).add(name)
    extras = [
        *re.findall(r"package `([\w.-]+)[^`]*` does not have an extra named `([^`]+)`", done.stderr),
        *re.findall(r"([\w.-]+) \S+ does not provide the extra '([^']+)'", done.stderr),
    ]
    return Resolution(versions, needs, [(canonicalize_name(name), extra) for name, extra in extras])


def _explain(job: LockJob, problem: PipProblem, done: Finished) -> ImagebuildError:
    output = re.sub(r"(?m)^\s*(warning: .*|(error|cause): |[×╰─▶├│]+ ?)", "", done.stderr)
    output = re.sub(r" @ file://\S+\.(whl|tar\.gz|zip)", "", redact(output)).strip()
    if "No solution found" not in output:
        origin = next((dependency.origin for dependency in mentioned(problem.requirements, output)), None)
        if failed := re.search(r"Failed to (?:download and )?build `([^`]+)`", output):
            cause = f"{failed[1]} has no wheel for the image, and its sdist does not build:\n{done.tail(16)}"
            return RefusedError(cause, "Ask for a version that has a wheel, or take it from conda.", origin)
        if re.search("conflicting URLs|URL dependency|Failed to (read|parse|extract)", output):
            return RefusedError(
                f"uv cannot use a package:\n{output[-1500:]}", "Ask for another version.", origin
            )
        return SurroundingsError(f"uv failed:\n{done.tail()}", "Try again with -v.")
    for dependency in mentioned(problem.requirements, output):
        source = problem.claims.get(dependency.name) or job.source_of(dependency.name)
        if dependency.name not in problem.fixed and not job.page(source, dependency.name):
            remedy = "Check the spelling, and which index imagebuild doctor shows."
            if source != PYPI:
                remedy = "Check the spelling. That name is taken from no other source."
            return InputError(f"{source} has no package {dependency.name}", remedy, dependency.origin)
    owned = [
        Dependency(f"{each.name}=={each.version}", BY_CONDA, "A constraint binds conda's choice too.")
        for each in problem.installed
    ]
    because = output.partition("\n")[2].partition("\n\nhint:")[0]
    because = "\n".join(map(str.strip, because.strip().splitlines()))
    return ConflictError(
        mentioned([*owned, *problem.limits, *problem.requirements], because), because[-1500:]
    )
