"""Run the checks on one image, in a pytest session isolated from the user's pytest settings."""

import io
import os
import re
import shlex
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pytest

from builder.adapters.engine import Engine, connect
from builder.adapters.engine_sandbox import EngineSandbox
from builder.adapters.files import write_file
from builder.adapters.process import redact
from builder.adapters.sandbox import Sandbox
from builder.errors import InputError
from builder.model.checks import ImageReport, Status, VerifyOptions
from builder.model.target import Target
from builder.progress import log
from builder.stages.verify.deadline import Hang
from builder.stages.verify.diagnosis import read_logs
from builder.stages.verify.plugin import Checks
from builder.stages.verify.schedule import checks_at_once
from builder.stages.verify.testbed import Testbed

_OWN_CHECKS = Path(__file__).with_name("checks")
# How many times longer each check may take under QEMU.
_EMULATION_SLOWDOWN = 8


def verify_image(reference: str, target: Target | None, options: VerifyOptions) -> ImageReport:
    """Run the checks. With a target, also compare with its lock and run the checks beside its spec."""
    engine = connect()
    with closing(EngineSandbox(engine, reference, _inspect(engine, reference, target))) as sandbox:
        return run_checks(sandbox, reference, target, options)


def run_checks(
    sandbox: Sandbox, reference: str, target: Target | None, options: VerifyOptions
) -> ImageReport:
    name = target.name if target else reference
    testbed = Testbed(sandbox, reference, target)
    capacity = sandbox.capacity()
    if sandbox.is_emulated:
        # Ray's own time limits are tight enough under emulation without checks that compete.
        checks = Checks(testbed, options, slowdown=_EMULATION_SLOWDOWN, at_once=1)
    else:
        at_once = checks_at_once(capacity.cores, capacity.memory)
        # A check that has only a part of a core gets as much longer.
        checks = Checks(testbed, options, slowdown=max(at_once / capacity.cores, 1), at_once=at_once)
    _run_pytest(checks, target.definition.path.with_suffix(".checks").resolve() if target else None)
    results, logs = checks.results, None
    if any(result.status is Status.FAILED for result in results):
        sandbox.raise_fault()
        logs = _keep_logs(testbed, options.logs, name) if testbed.nodes else None
        if sandbox.is_emulated or capacity.cores < 1:
            how = "under emulation" if sandbox.is_emulated else f"on {capacity.cores:g} of a core"
            log.warning("%s ran %s, where Ray's own time limits may fail a sound image", name, how)
    python, ray, is_complete = testbed.image.main.python_version, testbed.image.ray, not options.checks
    return ImageReport(
        name, reference, sandbox.platform, python, ray, results, logs, sandbox.digest, is_complete
    )


def _inspect(engine: Engine, reference: str, target: Target | None) -> dict[str, Any]:
    if not re.fullmatch(r"(?:[\w.:-]+/)*[a-z0-9][a-z0-9._-]*(?::\w[\w.-]*)?(?:@\w+:[0-9a-f]+)?", reference):
        raise InputError(
            f"{redact(reference)!r} is not an image reference", "Write it as NAME:TAG, or give an ID."
        )
    if about := engine.inspect(reference):
        return about
    ours = target and reference.startswith("imagebuild/")
    remedy = f"Run imagebuild build {target.name}" if target and ours else f"Run docker pull {reference}"
    raise InputError(f"the engine has no image {reference}", remedy)


def _run_pytest(checks: Checks, users_checks: Path | None) -> None:
    folders = [_OWN_CHECKS, *([users_checks] if users_checks and users_checks.is_dir() else [])]
    arguments = [
        *("-c", os.devnull, f"--rootdir={folders[-1]}", f"--confcutdir={folders[-1]}"),
        *("-o", "python_files=*.py", "-o", f"pythonpath={shlex.join(map(str, folders[1:]))}"),
        *("--import-mode=importlib", "--capture=no", "-p", "no:cacheprovider", "-p", "no:faulthandler"),
        *("-p", "no:logging"),
    ]
    with _isolated(folders[1:]):
        code = pytest.main([*arguments, *map(str, folders)], plugins=[checks])
    if checks.abort:
        raise checks.abort
    if code == pytest.ExitCode.INTERRUPTED:
        raise KeyboardInterrupt
    if code not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) or not checks.results:
        raise InputError(f"pytest could not load the checks in {folders[-1]}", "Correct its conftest.py.")


@contextmanager
def _isolated(users_folders: list[Path]) -> Iterator[None]:
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    with (
        patch.dict(os.environ, variables | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, clear=True),
        patch.object(sys, "dont_write_bytecode", True),
        # Discard pytest's own report, since stdout is for ours.
        redirect_stdout(io.StringIO()),
    ):
        try:
            yield
        finally:
            # The next image's checks may have modules of the same names.
            for name, module in list(sys.modules.items()):
                file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
                if any(file.is_relative_to(folder) for folder in users_folders):
                    del sys.modules[name]


def _keep_logs(testbed: Testbed, parent: Path, name: str) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    prefix = f"{_file_name(name)[:80]}-{time.strftime('%Y%m%d-%H%M%S')}-"
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    write_file(folder / ".gitignore", "*\n")
    with suppress(Hang), testbed.deadline.limit(60):
        for node in testbed.nodes:
            for file, text in read_logs(node.pod).items():
                write_file(
                    folder / node.pod.name / _file_name(file), redact(text).replace(testbed.token, "***")
                )
    return folder


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.-]|^\.", "_", text)
