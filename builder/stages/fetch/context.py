"""The build context that the Dockerfile needs: a folder for each step.

A list of its files is kept beside them, so that exactly these can be removed when they go stale.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from builder.adapters.archive import Entry, Slice, arranged, parents, tar_stream
from builder.adapters.cache import Cache
from builder.adapters.files import file_sha256, write_file
from builder.model.downloads import Downloaded
from builder.model.layout import LOCK_PATH
from builder.model.plan import App, BaseImage, Bootstrap, Input, Plan, Sdist, Wheels
from builder.model.target import Target
from builder.stages.plan import placement
from builder.stages.plan.downloads import placed_files
from builder.stages.plan.entries import bootstrap_entries, input_entries
from builder.stages.plan.scripts.place_files import Copy
from builder.stages.plan.step_files import lines, scripts

_LIST, _BOOTSTRAP = ".imagebuild-context.json", "bootstrap.tar"
# The first release kept no list, and wrote only these.
_UNLISTED = re.compile(
    r"bootstrap\.tar|wheels|system|apt|conda|compilers|sdist-.+-[0-9a-f]{8}|certificates|settings|app"
    r"|local-packages|lock"
)


def write_context(target: Target, cache: Cache, plan: Plan) -> None:
    """Complete the folder of a Dockerfile that was rendered from the plan."""
    with ExitStack() as unpacked:
        entries = list(_entries(target, plan, cache))
        for step in (step for step in plan.steps if isinstance(step, Downloaded)):
            scratch = unpacked.enter_context(cache.scratch())
            parts = list(unpacked.enter_context(placed_files(step, cache.files, scratch)))
            files = _placing([copy for copies, _ in parts for copy in copies])
            found = [Entry(path, content) for _, contents in parts for path, content in contents.items()]
            entries += _within(step.name, [*input_entries(files, cache.files), *found])
        _write_all(target, cache, plan, entries)


def _write_all(target: Target, cache: Cache, plan: Plan, entries: list[Entry]) -> None:
    context = target.build_dir
    apps = [step for step in plan.steps if isinstance(step, App)]
    copied = {f"{s.name}/{path}": file for s in apps for path, file in placement.sources(s).items()}
    paths = [_BOOTSTRAP, *(entry.path for entry in entries), *copied]
    remove_context(target)
    # The list comes first, so that it also covers what an interrupted run leaves.
    write_file(context / _LIST, json.dumps({"key": None, "files": paths}))
    for folder in sorted({parent for path in paths for parent in parents(path)}):
        (context / folder).mkdir(exist_ok=True)
        (context / folder).chmod(0o755)  # COPY keeps modes, so the umask must not decide them.
    for step in (step for step in plan.all_steps if isinstance(step, Bootstrap)):
        with cache.scratch() as scratch, (context / _BOOTSTRAP).open("wb") as file:
            file.writelines(tar_stream(arranged(bootstrap_entries(step, cache.files, scratch))))
    for path, app_file in copied.items():
        shutil.copyfile(app_file.source, context / path)
    for entry in entries:
        _write(context / entry.path, entry)
    write_file(context / _LIST, json.dumps({"key": _key(target, plan), "files": paths}))


def has_context(target: Target) -> bool:
    return (target.build_dir / _LIST).exists() or (target.build_dir / f"lock{LOCK_PATH}").exists()


def is_current(target: Target, plan: Plan) -> bool:
    """Whether the context was completed for this plan, and for the Dockerfile that is now beside it."""
    return bool(_read_list(target).get("key") == _key(target, plan))


def remove_context(target: Target) -> None:
    """Remove what `write_context` wrote, and nothing else."""
    context = target.build_dir
    if listed := _read_list(target).get("files"):
        for path in (context / name for name in listed):
            if path.parent.resolve().is_relative_to(context.resolve()):
                path.unlink(missing_ok=True)
        for folder in sorted({parent for name in listed for parent in parents(name)}, reverse=True):
            with suppress(OSError):  # It holds a file of the user's.
                (context / folder).rmdir()
    elif has_context(target):
        for path in (path for path in context.iterdir() if _UNLISTED.fullmatch(path.name)):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
    (context / _LIST).unlink(missing_ok=True)


def _key(target: Target, plan: Plan) -> str:
    return f"{plan.key} {file_sha256(target.build_dir / 'Dockerfile')}"


def _read_list(target: Target) -> Mapping[str, list[str] | str]:
    try:
        return dict(json.loads((target.build_dir / _LIST).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def _entries(target: Target, plan: Plan, cache: Cache) -> Iterator[Entry]:
    folders: dict[str, Mapping[str, Input]] = {"wheels": _wheel_files(target, plan)}
    for step in plan.all_steps:
        if isinstance(step, App):
            folders[step.name] = _placing(placement.copies(step))
        elif not isinstance(step, Wheels | BaseImage | Bootstrap | Downloaded):
            folders[step.name] = step.files
    for name, files in folders.items():
        yield from _within(name, input_entries(files, cache.files))


def _within(folder: str, entries: list[Entry]) -> list[Entry]:
    return [replace(each, path=f"{folder}/{each.path}") for each in entries]


def _placing(copies: list[Copy]) -> dict[str, Input]:
    listing = json.dumps([placement.USERS_FOLDER, placement.PREFIXES, copies])
    return {"copies.json": listing.encode(), **scripts("place_files.py")}


def _wheel_files(target: Target, plan: Plan) -> dict[str, Input]:
    """The wheels, and each env's list of them in the order of the layers."""
    steps = [step for step in plan.steps if isinstance(step, Wheels)]
    files = {name: file for step in steps for name, file in step.files.items()}
    for env in target.lock.all_envs:
        sources = [w.source for step in steps for w in step.wheels if target.lock.prefix(env) in w.prefixes]
        files[f"{env}.txt"] = lines(*(f"{s.name}/*.whl" if isinstance(s, Sdist) else s.file for s in sources))
    return files | scripts("install_wheels.py", "on_disk.py", "trim_wheel.py", "debug_symbols.py")


def _write(path: Path, entry: Entry) -> None:
    path.unlink(missing_ok=True)  # It may be a hard link into the cache.
    if isinstance(entry.content, Slice) and entry.content == Slice.whole(entry.content.path):
        try:
            os.link(entry.content.path, path)
        except OSError:  # The cache is on another disk.
            shutil.copyfile(entry.content.path, path)
    else:
        with path.open("wb") as file:
            file.writelines(entry.content.chunks())
        path.chmod(entry.mode)
