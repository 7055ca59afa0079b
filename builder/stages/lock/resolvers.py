"""uv and pip-tools, behind one question and one answer."""

import html
import re
import sys
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version as installed_version
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version
from uv import find_uv_bin

from builder.adapters import http
from builder.adapters.index import project_files
from builder.adapters.process import Finished, redact, run
from builder.adapters.sources import PYPI
from builder.errors import ImagebuildError, InputError, RefusedError, SurroundingsError
from builder.model.locking import Resolver
from builder.model.platform import Platform
from builder.progress import log
from builder.stages.lock.demands import ConflictError, Demand, mentioned
from builder.stages.lock.job import Job
from builder.stages.lock.releases import Releases

# The newest manylinux that uv has a name for.
_UV_NEWEST_GLIBC = 40


@dataclass(frozen=True)
class Installed:
    """A distribution that conda owns."""

    name: str
    version: str
    requires: Sequence[str]
    fixed: bool = True
    """If not, the resolver may answer with another version."""


@dataclass(frozen=True)
class Question:
    releases: Releases
    requirements: Sequence[Demand]
    limits: Sequence[Demand] = ()
    prefer: Mapping[str, str] = field(default_factory=dict)
    installed: Sequence[Installed] = ()
    claims: Mapping[str, str] = field(default_factory=dict)
    """The source of each package that must not come from its usual one."""
    wheels_only: bool = False

    @property
    def python(self) -> str:
        return self.releases.python


@dataclass(frozen=True)
class Answer:
    versions: dict[str, str]
    needs: dict[str, set[str]]
    unknown_extras: list[tuple[str, str]]


def resolve(job: Job, question: Question) -> Answer:
    if job.options.resolver is Resolver.UV:
        return resolve_with_uv(job, question)
    folder = job.folder()
    done = _run_pip_tools(job, question, folder)
    if done.code:
        # uv's account of a conflict is the one that names every requirement in it.
        resolve_with_uv(job, question)
        raise RefusedError(f"pip-tools found no solution:\n{done.tail()}", "uv finds one: use --resolver uv.")
    return _read_answer(folder, question, done)


def resolve_with_uv(job: Job, question: Question) -> Answer:
    folder = job.folder()
    glibc = min(Version(job.glibc).minor, _UV_NEWEST_GLIBC)
    arguments = [
        *_write_question(folder, question),
        *("--python", sys.executable, "--no-python-downloads", "--python-version", question.python),
        f"--python-platform={job.platform.machine}-manylinux_2_{glibc}",
        *([f"--exclude-newer={job.cutoff.isoformat()}"] if job.cutoff else []),
        *(["--only-binary=:all:"] if question.wheels_only else []),
        *(["--refresh"] if job.gone else []),
    ]
    done = run([find_uv_bin(), "pip", "compile", *arguments], env=_environment(job), cwd=folder)
    if done.code:
        raise _explain(job, question, done)
    return _read_answer(folder, question, done)


def _run_pip_tools(job: Job, question: Question, folder: Path) -> Finished:
    if sys.platform != "linux" or job.platform is not Platform.of_machine():
        cause = f"pip-tools resolves only for the machine that runs it, which is not {job.platform}"
        raise InputError(cause, "Choose this machine's platform with --platform, or use --resolver uv.")
    arguments = [
        *_write_question(folder, question),
        *("--no-config", "--allow-unsafe", "--strip-extras", "--no-emit-options", "--verbose"),
        f"--cache-dir={job.project.cache.folder('pip-tools')}",
        *([f"--uploaded-prior-to={job.cutoff.isoformat()}"] if job.cutoff else []),
    ]
    env = _environment(job) | ({"PIP_ONLY_BINARY": ":all:"} if question.wheels_only else {})
    return run([*_pip_compile(job, question.python), *arguments], env=env, cwd=folder, timeout=3600)


def _pip_compile(job: Job, python: str) -> list[str]:
    """pip-tools resolves for the Python that runs it, so it may need one of the image's version."""
    if Version(python).release[:2] == sys.version_info[:2]:
        return [sys.executable, "-m", "piptools", "compile"]
    from builder.stages.lock.local_python import local_python

    tool = f"pip-tools=={installed_version('pip-tools')}"
    interpreter = f"--python={local_python(job, python)}"
    return [
        find_uv_bin(),
        "tool",
        "run",
        "--no-python-downloads",
        interpreter,
        f"--from={tool}",
        "pip-compile",
    ]


def _environment(job: Job) -> dict[str, str]:
    index, cache = job.sources.pip_index(PYPI), job.project.cache
    return http.tool_environment() | {
        "UV_DEFAULT_INDEX": index,
        "UV_CACHE_DIR": str(cache.folder("uv")),
        "UV_TOOL_DIR": str(job.scratch / "uv-tools"),
        "UV_HTTP_TIMEOUT": str(http.TIMEOUT_SECONDS[1]),
        "UV_NO_WRAP": "1",
        "PIP_INDEX_URL": index,
        "PIP_CACHE_DIR": str(cache.folder("pip")),
        "PIP_NO_INPUT": "1",
    }


def _write_question(folder: Path, question: Question) -> list[str]:
    """Returns the arguments, which both resolvers understand."""
    limits = [_without_extras(limit) for limit in question.limits]
    links = []
    for installed in question.installed:
        stand_in = _write_stand_in(folder, installed).as_uri()
        if installed.fixed:
            limits.append(f"{installed.name} @ {stand_in}")
        else:
            links.append(stand_in)
    files = {
        "requirements.in": [demand.text for demand in question.requirements],
        "constraints.in": limits,
        "links.html": ["<!DOCTYPE html>", *(f'<a href="{html.escape(link)}">file</a>' for link in links)],
        # Both resolvers keep what they can of the pins in their output file.
        "pins.txt": [f"{name}=={version}" for name, version in question.prefer.items()],
    }
    for name, lines in files.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return [
        *("requirements.in", "--constraint=constraints.in", "--output-file=pins.txt"),
        *("--no-header", "--annotation-style=line", f"--find-links={(folder / 'links.html').as_uri()}"),
    ]


def _without_extras(limit: Demand) -> str:
    requirement = limit.requirement
    return f"{limit.name}{requirement.specifier}" + (f"; {requirement.marker}" if requirement.marker else "")


def _write_stand_in(folder: Path, installed: Installed) -> Path:
    """An empty wheel. conda has met the package's own needs, so it lists only those of its extras."""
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


def _read_answer(folder: Path, question: Question, done: Finished) -> Answer:
    log.debug("%s", done.tail(40))
    installed = {each.name: each.version for each in question.installed}
    versions: dict[str, str] = {}
    needs: dict[str, set[str]] = {}
    for line in (folder / "pins.txt").read_text(encoding="utf-8").splitlines():
        if pin := re.match(r"(\w[\w.-]*)(?:===?([^\s;]+)| @ )", line):
            name = str(canonicalize_name(pin[1]))
            versions[name] = pin[2] or installed[name]
            for parent in line.partition("# via ")[2].split(", "):
                needs.setdefault(canonicalize_name(parent.strip()), set()).add(name)
    extras = [
        *re.findall(r"package `([\w.-]+)[^`]*` does not have an extra named `([^`]+)`", done.stderr),
        *re.findall(r"([\w.-]+) \S+ does not provide the extra '([^']+)'", done.stderr),
    ]
    return Answer(versions, needs, [(canonicalize_name(name), extra) for name, extra in extras])


def _explain(job: Job, question: Question, done: Finished) -> ImagebuildError:
    said = redact(re.sub(r"(?m)^\s*(warning: .*|(error|cause): |[×╰─▶├│]+ ?)", "", done.stderr)).strip()
    said = re.sub(r" @ file://\S+?\.whl", " from conda", said)
    index = job.sources.pip_index(PYPI)
    if "No solution found" not in said:
        if failed := re.search(r"Failed to (?:download and )?build `([^`]+)`", said):
            cause = f"{failed[1]} has no wheel for the image, and its sdist does not build:\n{done.tail(16)}"
            origin = next((demand.origin for demand in mentioned(question.requirements, said)), None)
            return RefusedError(cause, "Ask for a version that has a wheel, or take it from conda.", origin)
        # If the index is out of reach, our own client says best why.
        project_files(index, question.requirements[0].name)
        return SurroundingsError(f"uv failed:\n{done.tail()}", "Try again with -v.")
    for demand in mentioned(question.requirements, said):
        files = project_files(index, demand.name)
        if not files and demand.name not in {each.name for each in question.installed}:
            cause = f"the pip index has no package {demand.name}"
            return InputError(
                cause, "Check the spelling, and which index imagebuild doctor shows.", demand.origin
            )
        if job.as_of and files and not any(file.uploaded for file in files):
            cause = f"the pip index gives no upload times for {demand.name}, so as-of cannot be applied"
            return InputError(cause, "Leave out as-of, or use an index that gives them.", demand.origin)
    owned = [
        Demand(f"{each.name}=={each.version}", "installed by conda", "A constraint binds conda's choice too.")
        for each in question.installed
        if each.fixed
    ]
    because = said.partition("\n")[2].partition("\n\nhint:")[0].strip()
    return ConflictError(
        mentioned([*owned, *question.limits, *question.requirements], because), because[-1500:]
    )
