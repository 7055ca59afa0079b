"""Wheels as layer entries. They are read on the host; only their bytecode needs the image's Python."""

import hashlib
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile, ZipFile, ZipInfo

from builder.adapters.archive import Content, Entry, Inline, Slice, folder
from builder.adapters.packages import ZipMember
from builder.errors import RefusedError, SurroundingsError
from builder.model.layout import site_packages
from builder.model.plan import WORK
from builder.stages.build.container import BuildContainer
from builder.stages.plan.scripts import bytecode, wheels
from builder.stages.plan.scripts.trim_wheel import TrimmedWheel


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except (wheels.BadWheel, BadZipFile, zlib.error) as error:
        remedy = "Choose another version with `constraints`, and tell the package's maintainers."
        raise RefusedError(f"cannot install {name}: {error}", remedy) from None


def compile_wheels(
    container: BuildContainer, prefix: str, named: Mapping[Path, str]
) -> dict[Path, list[Content]]:
    """Compile the wheels, and return each one's bytecode as parts to concatenate."""
    jobs: dict[Path, list[str]] = {path: [] for path in named}

    def uploads() -> Iterator[Entry]:
        yield Entry("wheels/bytecode.py", Slice.whole(Path(bytecode.__file__)))
        yield folder("wheels/jobs")
        for path, name in named.items():
            with reading(name), ZipFile(path) as wheel:
                for job in bytecode.jobs(wheels.sources(wheel)):
                    jobs[path].append(hashlib.sha256(job).hexdigest())
                    yield Entry(f"wheels/jobs/{jobs[path][-1]}", Inline(job))

    container.put(uploads())
    work = f"{WORK}/wheels"
    done = container.run(bytecode.command(f"{prefix}/bin/python", f"{work}/bytecode.py", work))
    if done.code:
        cause = f"the image's Python failed to compile bytecode:\n{done.tail()}"
        raise SurroundingsError(cause, "Check that the engine has free memory and disk space.")
    results = {
        entry.path.rpartition("/")[2]: entry.content for entry in container.take(f"{work[1:]}/results")
    }
    return {path: [results[job] for job in names] for path, names in jobs.items()}


def wheel_entries(
    wheel: ZipFile,
    compiled: Path,
    prefixes: tuple[str, ...],
    python: str,
    site: str = "",
    left_out: Collection[str] = (),
    scratch: Path | None = None,
) -> Iterator[Entry]:
    """If debug symbols are left out, the entries read the stripped files from `scratch`."""
    trimmed = TrimmedWheel(wheel, left_out, scratch)
    site = site or site_packages(python)
    tag = f"cpython-{''.join(python.split('.')[:2])}"
    pycs = {f"{site}/{bytecode.pyc_path(name, tag)}": pyc for name, pyc in _compiled_files(compiled)}
    for prefix in prefixes:
        for path, (source, executable) in trimmed.files(prefix, site).items():
            content = _content(wheel, source)
            yield Entry(
                f"{prefix[1:]}/{path}", content, 0o755 if executable else 0o644, identity=(path, source)
            )
        for path, pyc in pycs.items():
            yield Entry(f"{prefix[1:]}/{path}", pyc, identity=pyc)


def _content(wheel: ZipFile, source: ZipInfo | bytes | Path) -> Content:
    if isinstance(source, ZipInfo):
        return ZipMember(wheel, source)
    return Inline(source) if isinstance(source, bytes) else Slice.whole(source)


def _compiled_files(path: Path) -> Iterator[tuple[str, Slice]]:
    """Like `bytecode.unpack`, but yields slices of the file instead of reading it into memory."""
    with path.open("rb") as file:
        while frame := file.read(bytecode.FRAME.size):
            name_size, size = bytecode.FRAME.unpack(frame)
            yield file.read(name_size).decode(), Slice(path, file.tell(), size)
            file.seek(size, 1)
