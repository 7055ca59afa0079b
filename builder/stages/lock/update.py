"""`imagebuild lock` for one image and platform: nothing is written until everything is solved."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from builder.adapters.files import read_text, write_file
from builder.adapters.sources.fetcher import Fetcher
from builder.errors import Origin, RefusedError, nearest, shown
from builder.model.cuda import cuda_facts
from builder.model.definition import Definition
from builder.model.lock import Lock, LockedEnv, LockedFile
from builder.model.lock_diff import changed_pins
from builder.model.locking import LockOptions, LockReport, PinChange
from builder.model.platform import Platform
from builder.model.refreshing import Hold
from builder.progress import log
from builder.project import Project
from builder.project.holds_file import write_holds
from builder.project.metadata_file import metadata_path
from builder.project.staleness import require_current, stale_parts
from builder.stages.lock.blockers import report_blockers
from builder.stages.lock.holds import holds_path, respect_holds
from builder.stages.lock.image_solver import ImageSolver
from builder.stages.lock.job import BaseReader, LockJob
from builder.stages.lock.leaving_out import warn_of_idle_items
from builder.stages.lock.metadata.writing import write_metadata
from builder.stages.lock.pip.dynamic import WheelReader, solve_with_wheels
from builder.stages.lock.pip.explaining import PipConflictError
from builder.stages.lock.pip.export import agrees, requirements_name, requirements_text
from builder.stages.lock.pip.way_out import way_out


def lock_image(
    project: Project,
    definition: Definition,
    platform: Platform,
    options: LockOptions,
    read_wheels: WheelReader | None = None,
    read_base: BaseReader | None = None,
) -> LockReport:
    path = project.lock_path(definition.name, platform)
    old = project.read_lock(definition.name, platform)
    if options.check:
        lock = require_current(definition, platform, old, path)
        _require_exports(definition, lock, path)
        return _report(definition.name, lock, old, path, [], written=False)
    if options.metadata:
        lock = require_current(definition, platform, old, path)
        with project.cache.scratch() as scratch:
            job = LockJob(project, definition, platform, options, lock.as_of, frozenset(), scratch)
            _complete_metadata(job, lock)
        return _report(definition.name, lock, old, path, [], written=False)
    if old:
        _warn_of_unknown(options.upgrade_packages, old, definition)
    gone = Fetcher.of(project.settings, definition, old).gone(old.files()) if old and options.repair else []
    as_of = options.as_of or definition.spec.as_of
    if old and not (
        options.as_of or options.upgrade or options.upgrade_packages or stale_parts(definition, old)
    ):
        as_of = old.as_of
    with project.cache.scratch() as scratch:
        job = LockJob(
            project,
            definition,
            platform,
            options,
            as_of,
            frozenset(f.sha256 for f in gone),
            scratch,
            read_base=read_base,
        )
        solver = ImageSolver(job, old)
        try:
            lock = solve_with_wheels(job, old, solver.solve, read_wheels)
        except PipConflictError as conflict:
            conflict.remedy = " ".join(filter(None, [conflict.remedy, way_out(solver.envs.job, conflict)]))
            raise
        lock, holds = respect_holds(job, old, lock) if old else (lock, [])
        written = write_lock(job, solver, lock, old, holds)
        report_blockers(solver.envs, lock)
    warn_of_idle_items(definition, lock)
    return _report(definition.name, lock, old, path, gone, written)


def write_lock(
    job: LockJob, solver: ImageSolver, lock: Lock, old: Lock | None, holds: Sequence[Hold]
) -> bool:
    """Write the lock and the files beside it. Returns whether the lock or a requirements file changed."""
    path = job.project.lock_path(job.definition.name, job.platform)
    exports = {
        file: requirements_text(env, solver.envs.pip(lock.python).releases)
        for file, env in _requirements_files(lock, path).items()
        if not _is_current(file, env) or (old and old.python != lock.python)
    }
    if lock == old:
        _complete_metadata(job, lock)
    else:
        write_metadata(job, lock, is_current=False)
    # Write the lock last, so that the next run finishes the work if this one is interrupted.
    written = [write_file(file, export) for file, export in exports.items()]
    write_holds(holds_path(job), holds)
    written.append(write_file(path, lock.to_json()))
    for file in _requirements_files(old, path).keys() - _requirements_files(lock, path).keys() if old else ():
        file.unlink(missing_ok=True)
    return any(written)


def _complete_metadata(job: LockJob, lock: Lock) -> None:
    if write_metadata(job, lock, is_current=True):
        log.info("wrote %s", shown(metadata_path(job.project, job.definition.name, job.platform)))


def _require_exports(definition: Definition, lock: Lock, path: Path) -> None:
    for file, env in _requirements_files(lock, path).items():
        if not _is_current(file, env):
            remedy = f"Run imagebuild lock {definition.name}"
            raise RefusedError("this file is missing, or differs from the lock", remedy, Origin(file))


def _warn_of_unknown(names: Sequence[str], lock: Lock, definition: Definition) -> None:
    known = {file.name for file in lock.files()}.union(*(env.versions() for env in lock.all_envs.values()))
    known |= {package.name for env in definition.envs.values() for package in env.folders}
    for name in names:
        if canonicalize_name(name) not in map(canonicalize_name, known):
            hint = nearest(name, known)
            log.warning(
                "%s has no package %s to upgrade. %s", definition.name, name, hint * hint.endswith("?")
            )


def _requirements_files(lock: Lock, path: Path) -> dict[Path, LockedEnv]:
    return {path.with_name(requirements_name(name)): env for name, env in lock.all_envs.items()}


def _is_current(file: Path, env: LockedEnv) -> bool:
    return file.exists() and agrees(read_text(file), env)


def _report(
    name: str, lock: Lock, old: Lock | None, path: Path, gone: Sequence[LockedFile], written: bool
) -> LockReport:
    files = lock.files()
    return LockReport(
        name=name,
        platform=lock.platform,
        path=path,
        written=written,
        python=lock.python,
        ray=lock.ray.version,
        files=len(files),
        size=sum(file.size for file in files),
        changed=list(_changes(old, lock)) if old else [],
        gone=[file.filename for file in gone],
        cuda=cuda_facts(lock),
    )


def _changes(old: Lock, new: Lock) -> Iterator[PinChange]:
    for pin in sorted(changed_pins(old, new), key=lambda pin: (str(pin.part), pin.name)):
        yield PinChange(str(pin.part), pin.name, *(pin.labels if pin.old and pin.new else pin.versions))
