"""Brings metadata.json up to date with a lock. A fact that cannot be had is a warning, never a failure."""

from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial

from pydantic import ValidationError

from builder.adapters.files import write_file
from builder.errors import ImagebuildError, InputError, SurroundingsError, shown
from builder.model.lock import Lock, LockedFile
from builder.model.metadata import FORMAT, Facts, Metadata, described_files
from builder.model.wording import counted, listed
from builder.progress import log, track
from builder.project.metadata_file import NewerFormatError, metadata_path, read_metadata
from builder.stages.lock.job import LockJob
from builder.threads import in_background

_RECORDS = f"metadata-{FORMAT}"
# Locking a current lock needs no network, so it must not wait long for one.
PATIENCE_SECONDS = 5


def write_metadata(job: LockJob, lock: Lock, *, is_current: bool) -> bool:
    """Returns whether the file changed. `is_current` says that nothing had to be solved."""
    image = job.project, job.definition.name, job.platform
    path, known = metadata_path(*image), {}
    try:
        known = read_metadata(*image).files
    except NewerFormatError as error:
        log.warning("%s, so it is left as it is. %s", error, error.remedy)
        return False
    except InputError as error:
        log.warning("%s. It is written again.", error)
    wanted = described_files(lock)
    found = {key: facts for key in wanted if (facts := known.get(key) or _cached(job, key))}
    if missing := {key: pin for key, pin in wanted.items() if key not in found}:
        with track(f"Read the metadata of {counted(len(missing), 'package')}"):
            outcomes = _read(job, lock, missing, PATIENCE_SECONDS if is_current else None)
        found |= {key: each for key, each in outcomes.items() if isinstance(each, Facts)}
        _warn(
            job,
            {
                f"{missing[key].name} {missing[key].version}": e
                for key, e in outcomes.items()
                if isinstance(e, ImagebuildError)
            },
        )
    try:
        return bool(found or path.exists()) and write_file(path, Metadata(files=found).to_json())
    except OSError as error:
        log.warning("cannot write %s: %s", shown(path), error.strerror)
        return False


def _cached(job: LockJob, key: str) -> Facts | None:
    with suppress(ValidationError):
        return Facts.model_validate(job.project.cache.read_record(_RECORDS, key))
    return None


def _read(
    job: LockJob, lock: Lock, pins: Mapping[str, LockedFile], patience: float | None
) -> dict[str, Facts | ImagebuildError]:
    from builder.adapters.download import CONNECTIONS
    from builder.adapters.ranges import FETCH_FIRST
    from builder.stages.lock.metadata.reader import Reader

    reader, unreachable = Reader(job, lock), dict[str, ImagebuildError]()

    def read(key: str) -> Facts | ImagebuildError:
        pin = pins[key]
        if pin.source in unreachable and not reader.is_local(pin):
            return unreachable[pin.source]
        try:
            facts = reader.read(pin)
        except SurroundingsError as error:
            return unreachable.setdefault(pin.source, error)
        except ImagebuildError as error:
            return error
        job.project.cache.write_record(_RECORDS, key, facts.model_dump(exclude_defaults=True))
        return facts

    # The largest go first, so that none is left running alone at the end.
    keys = sorted(pins, key=lambda key: -pins[key].size)
    if patience:
        remote = {pins[key].source: pins[key] for key in keys if not reader.is_local(pins[key])}
        trials = {source: in_background(partial(reader.reach, pin)) for source, pin in remote.items()}
        wait(trials.values(), patience)
        for source, trial in trials.items():
            silence = SurroundingsError(f"{source} does not answer within {patience} s", FETCH_FIRST)
            if isinstance(error := trial.exception() if trial.done() else silence, SurroundingsError):
                unreachable[source] = error
    pool = ThreadPoolExecutor(CONNECTIONS)
    try:
        return dict(zip(keys, pool.map(read, keys), strict=True))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _warn(job: LockJob, failures: Mapping[str, ImagebuildError]) -> None:
    # With no network every source fails, and one of the reasons says enough.
    outage = next((error for error in failures.values() if isinstance(error, SurroundingsError)), None)
    by_reason = defaultdict(list)
    for name, error in failures.items():
        reason = outage if outage and isinstance(error, SurroundingsError) else error
        by_reason[reason.cause, reason.remedy].append(name)
    for (cause, remedy), names in sorted(by_reason.items()):
        message = "the SBOM of %s (%s) lacks the metadata of %s: %s. %s"
        log.warning(message, job.definition.name, job.platform, listed(sorted(names), most=3), cause, remedy)
