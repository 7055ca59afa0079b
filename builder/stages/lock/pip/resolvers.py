"""Runs uv or pip-tools on a `PipProblem`, and reads the `Resolution`."""

import re
import sys
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from importlib.metadata import version as installed_version
from pathlib import Path

import tomlkit
from packaging.utils import canonicalize_name
from packaging.version import Version
from uv import find_uv_bin

from builder.adapters import http
from builder.adapters.credentials import with_login
from builder.adapters.gateway import HOST, gateway
from builder.adapters.index import IndexFile
from builder.adapters.process import Finished, run
from builder.errors import InputError, Origin, RefusedError
from builder.model.dependency import Dependency
from builder.model.locking import Resolver
from builder.model.platform import Platform
from builder.model.sources import PYPI
from builder.progress import log
from builder.stages.lock.conda.tools import local_python
from builder.stages.lock.job import LockJob, end_of
from builder.stages.lock.pip.explaining import explain
from builder.stages.lock.pip.problem import Installed, PipProblem, Resolution

# The newest manylinux that uv has a name for.
_UV_NEWEST_GLIBC = 40


def resolve(job: LockJob, problem: PipProblem) -> Resolution:
    if job.options.resolver is Resolver.UV:
        return resolve_with_uv(job, problem)
    if problem.rules.overrides or problem.rules.exclude or problem.rules.no_deps or problem.from_source:
        cause = "pip-tools has nothing like overrides, exclude, no-deps or [sdists]"
        raise InputError(cause, "Use --resolver uv.", Origin(job.definition.path))
    folder = job.folder()
    done = _run_pip_tools(job, problem, folder)
    if done.code:
        # uv's explanation names every requirement in a conflict, so let uv raise the error.
        resolve_with_uv(job, problem)
        raise RefusedError(f"pip-tools found no solution:\n{done.tail()}", "uv finds one: use --resolver uv.")
    return _read_resolution(folder, problem, done)


def resolve_with_uv(job: LockJob, problem: PipProblem) -> Resolution:
    folder = job.folder()
    done = run_uv(job, _uv_arguments(job, folder, problem), folder, problem.claims)
    if done.code:
        raise explain(job, problem, done)
    return _read_resolution(folder, problem, done)


def extras_in_conflict(job: LockJob, problem: PipProblem) -> set[tuple[str, str]]:
    """The extras that packages ask of others, in a problem with no solution. Only uv's log has them all."""
    folder = job.folder()
    done = run_uv(job, _uv_arguments(job, folder, problem), folder, problem.claims, ["uv_resolver=debug"])
    found = re.findall(r"Adding transitive dependency for .*: ([\w.-]+)\[([\w.-]+)\]", done.stderr)
    return set(found)


def _uv_arguments(job: LockJob, folder: Path, problem: PipProblem) -> list[str]:
    glibc = min(Version(job.glibc).minor, _UV_NEWEST_GLIBC)
    return [
        *_write_inputs(job, folder, problem),
        *_write_rules(folder, problem),
        "--no-strip-extras",
        f"--python-version={problem.python}",
        f"--python-platform={job.platform.machine}-manylinux_2_{glibc}",
        *([f"--exclude-newer={job.cutoff.isoformat()}"] if job.cutoff else []),
        *(["--only-binary=:all:"] if problem.wheels_only else []),
        *(["--refresh"] if job.gone else []),
    ]


def run_uv(
    job: LockJob, arguments: Sequence[str], folder: Path, claims: Mapping[str, str], logs: Sequence[str] = ()
) -> Finished:
    """Run `uv pip compile` on the job's sources. They apply to an sdist's build requirements too."""
    command = [find_uv_bin(), "pip", "compile", "--python", sys.executable, "--no-python-downloads"]
    plain = not (job.cutoff or job.sources.indexes or claims)
    # uv reports a malformed requirement that it repaired only in its log.
    env = _environment(job, through_gateway=not plain) | {"RUST_LOG": ",".join(["uv_pypi_types=warn", *logs])}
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
    command += ["--pre"] * ("*" in problem.rules.pre)
    with gateway(partial(_page_for_pip, problem)) as index:
        return run(command, env=env | {"PIP_INDEX_URL": index}, cwd=folder, timeout=3600)


def _pip_compile(job: LockJob, python: str) -> list[str]:
    """pip-tools resolves for the Python that runs it, so it may need one of the image's version."""
    if Version(python).release[:2] == sys.version_info[:2]:
        return [sys.executable, "-m", "piptools", "compile"]
    version = installed_version("pip-tools")
    interpreter = ["--no-python-downloads", f"--python={local_python(job, python)}"]
    tool = [*_tool_cutoff(job, "pip-tools", version), f"--from=pip-tools=={version}", "pip-compile"]
    return [find_uv_bin(), "tool", "run", *interpreter, *tool]


def _tool_cutoff(job: LockJob, name: str, version: str) -> list[str]:
    """uv's option that binds a tool's dependencies. They may be as new as the tool, which may need that."""
    for file in job.page(PYPI, name) if job.cutoff else ():
        if job.cutoff and file.uploaded and f"-{version}-" in file.filename:
            return [f"--exclude-newer={max(job.cutoff, end_of(file.uploaded.date())).isoformat()}"]
    return []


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
    rules = problem.rules
    # These files are passed as constraints, so they stay out of an sdist's build environment.
    fixed = {each.name: _write_stub_wheel(folder, each) for each in problem.installed}
    fixed |= {name: job.named(pin) for name, pin in problem.direct.items()}
    files = {
        "requirements.in": [_line(d, with_extras=d.name not in rules.no_deps) for d in problem.requirements],
        "constraints.in": [
            *map(_line, problem.limits),
            *(f"{name} @ {path.as_uri()}" for name, path in fixed.items()),
            # Naming a pre-release makes pip prefer them. uv has an option for it.
            *(f"{name}>=0.dev0" for name in sorted(rules.pre) if name != "*"),
        ],
        # Both resolvers keep what they can of the pins in their output file.
        "pins.txt": [f"{name}=={version}" for name, version in problem.prefer.items() if name not in fixed],
    }
    for name, lines in files.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return [
        *("requirements.in", "--constraint=constraints.in", "--output-file=pins.txt"),
        *("--no-header", "--annotation-style=line"),
    ]


def _write_rules(folder: Path, problem: PipProblem) -> list[str]:
    """Write what only uv understands, and return its arguments."""
    rules, direct = problem.rules, {name: {"version": pin.version} for name, pin in problem.direct.items()}
    # uv takes these in place of a package's own metadata. For a file, it wants the version too.
    described: list[dict[str, object]] = [
        {"name": name, "version": version, "requires-dist": requires, "provides-extras": _extras(requires)}
        for (name, version), requires in problem.described.items()
    ]
    described += [
        {"name": name, **direct.get(name, {})}
        for name in sorted({*rules.no_deps, *problem.from_source} - {each.name for each in problem.installed})
        if name not in direct or (name, direct[name]["version"]) not in problem.described
    ]
    settings = {
        "override-dependencies": [_override(each, problem) for each in rules.overrides],
        "exclude-dependencies": sorted(rules.exclude),
        "dependency-metadata": described,
    }
    (folder / "uv.toml").write_text(tomlkit.dumps(settings), encoding="utf-8")
    return [
        "--config-file=uv.toml",
        *(f"--no-binary={name}" for name in sorted(set(problem.from_source) - problem.fixed)),
        *(f"--prerelease-package={name}=allow" for name in sorted(set(rules.pre) - {"*"})),
        *["--prerelease=allow"] * ("*" in rules.pre),
    ]


def _override(override: Dependency, problem: PipProblem) -> str:
    """An override replaces the extras that others ask for, so add those to it."""
    asking = [each for each in (override, *problem.requirements) if each.name == override.name]
    extras = {extra for each in asking for extra in each.requirement.extras}
    extras |= {extra for name, extra in problem.kept_extras if name == override.name}
    if override.name in problem.rules.no_deps:
        extras = set()
    return f"{override.name}[{','.join(sorted(extras))}]{override.requirement.specifier}".replace("[]", "")


def _extras(requires: Sequence[str]) -> list[str]:
    return sorted(set(re.findall(r"""extra\s*==\s*["']([^"']+)""", " ".join(requires))))


def _line(dependency: Dependency, *, with_extras: bool = False) -> str:
    """The dependency as a line of a requirements file, without its URL."""
    requirement = dependency.requirement
    extras = f"[{','.join(sorted(requirement.extras))}]" if with_extras and requirement.extras else ""
    marker = f"; {requirement.marker}" if requirement.marker else ""
    return f"{dependency.name}{extras}{requirement.specifier}{marker}"


def _write_stub_wheel(folder: Path, installed: Installed) -> Path:
    """Write an empty wheel for an installed package. It lists only its extras' needs; the rest are met."""
    stem = f"{installed.name.replace('-', '_')}-{Version(installed.version)}"
    optional = [need for need in installed.requires if "extra" in need.partition(";")[2]]
    metadata = [
        *("Metadata-Version: 2.1", f"Name: {installed.name}", f"Version: {installed.version}"),
        *(f"Provides-Extra: {extra}" for extra in _extras(optional)),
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
    asked: dict[str, set[str]] = {}
    for line in (folder / "pins.txt").read_text(encoding="utf-8").splitlines():
        if pin := re.match(r"(\w[\w.-]*)(?:\[(.*?)\])?(?:===?([^\s;]+)| @ )", line):
            name, via = str(canonicalize_name(pin[1])), line.partition("# via ")[2]
            if not pin[3] and name not in installed:
                cause = f"{via} needs {name} from an address, which a lock cannot hold"
                raise RefusedError(cause, f"Use a release of it that asks for {name} by name and version.")
            versions[name] = pin[3] or installed[name]
            asked[name] = set(re.findall(r"[\w.-]+", pin[2] or ""))
            for parent in via.split(", "):
                needs.setdefault(canonicalize_name(parent.strip()), set()).add(name)
    extras = [
        *re.findall(r"package `([\w.-]+)[^`]*` does not have an extra named `([^`]+)`", done.stderr),
        *re.findall(r"([\w.-]+) \S+ does not provide the extra '([^']+)'", done.stderr),
    ]
    return Resolution(versions, needs, [(canonicalize_name(name), extra) for name, extra in extras], asked)
