"""The other side: an expert's Dockerfile under BuildKit, and pip-tools with conda-lock."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import jinja2
from uv import find_uv_bin

from benchmarks.measuring import BenchmarkError, Timed, timed
from benchmarks.workload import NAME, Variant
from builder.adapters.engine import connect
from builder.adapters.http import tool_environment
from builder.adapters.packages import conda_member
from builder.adapters.sources.addresses import Sources
from builder.model.layering import install_order
from builder.model.layout import prefix_of
from builder.model.lock import LockedFile
from builder.model.sources import PYPI

_BUILDKIT = {"DOCKER_BUILDKIT": "1"}
# An expert keeps the gigabytes below what changes often, in two layers that are pushed side by side.
_STEADY_WHEELS = {"cuda": ("nvidia-", "cuda-"), "torch": ("torch", "triton")}


@cache
def buildkit_client() -> str:
    """A client from 23 on has BuildKit only with the buildx plugin."""
    for client in filter(None, (shutil.which("docker", path=folder) for folder in os.get_exec_path())):
        usage = subprocess.run([client, "build", "--help"], env=os.environ | _BUILDKIT, capture_output=True)
        if b"--progress" in usage.stdout:
            return client
    raise BenchmarkError("no docker on PATH can use BuildKit; install the buildx plugin")


class Baseline:
    def __init__(self, folder: Path) -> None:
        self._folder, self._context = folder, folder / "context"
        self._id = secrets.token_hex(6)
        self._base = f"imagebuild-baseline:{self._id}"
        self._tags: list[str] = []
        self._others = _build_cache()

    def take_base(self, layers: Sequence[Path]) -> None:
        """Stands in for `debian:slim` with the system packages added, already pulled."""
        (folder := self._folder / "base").mkdir(parents=True)
        for number, layer in enumerate(layers):
            os.link(layer, folder / f"{number}.tar.gz")
        adds = "".join(f"ADD {number}.tar.gz /\n" for number in range(len(layers)))
        (folder / "Dockerfile").write_text(f"FROM scratch\n{adds}")
        self._tags.append(self._base)
        _docker("build", "--no-cache", "--tag", self._base, folder)

    def take(self, variant: Variant) -> None:
        write_context(variant, self._context, self._base, self._id)

    def build_and_push(self, repository: str) -> float:
        is_first = len(self._tags) == 1
        self._tags += [repository, keep := f"{self._base}-{len(self._tags)}"]
        options = ["--network=none", f"--tag={repository}", f"--tag={keep}", *["--no-cache"] * is_first]
        built, pushed = _docker("build", *options, self._context), _docker("push", repository)
        print(
            f"  docker build: {built.seconds:.1f} s\n  docker push: {pushed.seconds:.1f} s", file=sys.stderr
        )
        return built.seconds + pushed.seconds

    def leave_engine(self) -> None:
        """Removes its images, and the records that BuildKit's cache has gained."""
        engine = connect()
        for tag in reversed(self._tags):
            engine.remove_image(tag)
        # A record goes only after those that were built on it.
        left, before = _build_cache() - self._others, None
        while left and left != before:
            for record in left:
                engine.api.prune_builds(filters={"id": record}, all=True)  # type: ignore[arg-type]
            left, before = left & _build_cache(), left


@contextmanager
def cold(folder: Path) -> Iterator[Baseline]:
    side = Baseline(folder)
    try:
        yield side
    finally:
        side.leave_engine()


def _docker(*arguments: str | Path) -> Timed:
    return timed(buildkit_client(), *arguments, env=_BUILDKIT)


def _build_cache() -> set[str]:
    return {record["ID"] for record in connect().api.df().get("BuildCache") or ()}


def write_context(variant: Variant, context: Path, base: str, cache_id: str) -> None:
    """A folder for each RUN. Files that are there already stay untouched, so BuildKit sends none twice."""
    lock = variant.lock
    conda: dict[str, str] = {}
    wheels: dict[str, str] = {}
    folders: dict[str, list[LockedFile]] = defaultdict(list)
    for number, (prefix, packages) in enumerate(lock.conda_prefixes.items()):
        conda[prefix] = f"conda-{number}"
        folders[conda[prefix]] += install_order(packages)
    for name, env in lock.all_envs.items():
        for package in env.pip:
            if package.is_sdist:
                raise BenchmarkError(f"the baseline installs only wheels, and {package.file} is none")
            kind = next(
                (k for k, starts in _STEADY_WHEELS.items() if package.name.startswith(starts)), "wheels"
            )
            folders[f"{name}-{kind}"].append(package)
        kinds = [f"{name}-{kind}" for kind in (*_STEADY_WHEELS, "wheels")]
        wheels |= {folder: prefix_of(name) for folder in kinds if folder in folders}

    for folder, files in folders.items():
        for file in files:
            variant.link(file, context / folder / file.filename)
        wanted = {file.filename for file in files}
        for stale in [path for path in (context / folder).glob("*.whl") if path.name not in wanted]:
            stale.unlink()
    if not (context / "uv").exists():
        shutil.copy(find_uv_bin(), context / "uv")
        _write_micromamba(variant, context / "micromamba")
        for folder in conda.values():
            lines = ["@EXPLICIT", *(f"file:///mnt/conda/{file.filename}" for file in folders[folder])]
            (context / folder / "explicit.txt").write_text("\n".join(lines) + "\n")
    template = jinja2.Template(Path(__file__).with_name("Dockerfile.j2").read_text(), trim_blocks=True)
    text = template.render(base=base, cache_id=cache_id, conda=conda, wheels=wheels)
    (context / "Dockerfile").write_text(text + "\n")


def _write_micromamba(variant: Variant, path: Path) -> None:
    package = variant.lock.installer
    assert package
    archive = variant.project.cache.files.path(package.sha256)
    path.write_bytes(conda_member(archive, package.filename, "bin/micromamba"))
    path.chmod(0o755)


def lock(variant: Variant, folder: Path, limit: float) -> tuple[float, bool]:
    """The seconds of conda-lock and pip-compile together, and whether the limit stopped the latter."""
    project = variant.project
    spec, sources = project.definition(NAME).spec, Sources(project.settings, project.cache)
    folder.mkdir()
    _write_micromamba(variant, folder / "micromamba")
    environment = {
        "channels": [sources.conda_channel("conda-forge")],
        "dependencies": [f"python={spec.python}", "pip", "conda"],
    }
    (folder / "environment.yml").write_text(json.dumps(environment))
    (folder / "mapping.json").write_text("{}")
    ray = variant.lock.ray
    (folder / "requirements.in").write_text(f"ray[{','.join(ray.extras)}]=={ray.version}\n")
    empty_caches = dict.fromkeys(
        ("XDG_CACHE_HOME", "PIP_CACHE_DIR", "MAMBA_ROOT_PREFIX", "TMPDIR"), str(folder)
    )
    env: Mapping[str, str] = tool_environment() | empty_caches | {"CONDA_PKGS_DIRS": str(folder / "pkgs")}
    conda = timed(
        *(
            sys.executable,
            "-m",
            "conda_lock",
            "lock",
            "--file=environment.yml",
            f"--conda={folder}/micromamba",
        ),
        f"--platform={variant.lock.platform.conda_subdir}",
        # Spares it a download that only pip dependencies need.
        f"--pypi_to_conda_lookup_file={(folder / 'mapping.json').as_uri()}",
        cwd=folder,
        env=env,
    )
    pip = timed(
        *(sys.executable, "-m", "piptools", "compile", "--generate-hashes", "--quiet", "requirements.in"),
        cwd=folder,
        env={**env, "PIP_INDEX_URL": sources.pip_index(PYPI)},
        limit=limit,
    )
    print(f"  conda-lock: {conda.seconds:.1f} s\n  pip-compile: {pip.seconds:.1f} s", file=sys.stderr)
    return conda.seconds + pip.seconds, pip.cut_short
