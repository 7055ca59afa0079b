"""The build context that the Dockerfile needs: a folder for each step."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from builder.adapters.archive import Slice, arranged, tar_stream
from builder.adapters.cache import Cache
from builder.model.layout import prefix_of
from builder.model.plan import App, BaseImage, Bootstrap, Input, Plan, Sdist, Wheels
from builder.model.target import Target
from builder.stages.plan.entries import bootstrap_entries, input_entries
from builder.stages.plan.steps import lines, plan_image, scripts


def write_context(target: Target, cache: Cache) -> None:
    plan, context = plan_image(target), target.build_dir
    for old in context.iterdir():
        if old.is_dir():
            shutil.rmtree(old)
    _write_files(context / "wheels", _wheel_files(target, plan), cache)
    for step in plan.all_steps:
        if isinstance(step, Bootstrap):
            with cache.scratch() as scratch, (context / "bootstrap.tar").open("wb") as file:
                file.writelines(tar_stream(arranged(bootstrap_entries(step, cache.files, scratch))))
        elif isinstance(step, App):
            _write_app(context / step.name, step)
        elif not isinstance(step, Wheels | BaseImage):
            _write_files(context / step.name, step.files, cache)
    # COPY keeps modes, so the umask must not decide them.
    for folder, _, _ in os.walk(context):
        os.chmod(folder, 0o755)


def _wheel_files(target: Target, plan: Plan) -> dict[str, Input]:
    """The wheels, and each env's list of them in the order of the layers."""
    steps = [step for step in plan.steps if isinstance(step, Wheels)]
    files = {name: file for step in steps for name, file in step.files.items()}
    for env in target.lock.all_envs:
        sources = [w.source for step in steps for w in step.wheels if prefix_of(env) in w.prefixes]
        files[f"{env}.txt"] = lines(*(f"{s.name}/*.whl" if isinstance(s, Sdist) else s.file for s in sources))
    return files | scripts("install_wheels.py", "on_disk.py")


def _write_files(folder: Path, files: Mapping[str, Input], cache: Cache) -> None:
    for entry in input_entries(files, cache.files):
        path = folder / entry.path
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(entry.content, Slice):
            try:
                path.hardlink_to(entry.content.path)
            except OSError:  # The cache is on another disk.
                shutil.copyfile(entry.content.path, path)
        else:
            path.write_bytes(b"".join(entry.content.chunks()))
            path.chmod(entry.mode)


def _write_app(folder: Path, step: App) -> None:
    for number, copy in enumerate(step.copies, 1):
        (folder / str(number)).mkdir(parents=True)
        for file in copy.files:
            path = folder / str(number) / file.path
            path.parent.mkdir(parents=True, exist_ok=True)
            if file.link is not None:
                path.symlink_to(file.link)
            elif file.sha256:
                shutil.copyfile(file.source, path)
                path.chmod(0o755 if file.executable else 0o644)
            else:
                path.mkdir(exist_ok=True)
