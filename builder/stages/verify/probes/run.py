"""Usage: run.py PROBE SECONDS ARGUMENTS. Calls a probe's `main`, and prints one line with the outcome."""

from __future__ import annotations

import builtins
import faulthandler
import gc
import importlib
import inspect
import json
import os
import sys
import traceback
from typing import Any, Iterator


def suspect(error: BaseException) -> str | None:
    """The file that defines the object on which Ray or the standard library failed.

    A package can break Ray without a frame of its own in the traceback: Ray copies a click command,
    or pickles a FastAPI app. The object is then still in the innermost frame.
    """
    while error.__cause__:
        error = error.__cause__
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if not frames or not isinstance(error, (AttributeError, TypeError, ValueError)):
        return None
    last = traceback.extract_tb(error.__traceback__)[-1]
    if "/ray/" in last.filename and (last.line or "").startswith("raise"):
        return None  # Ray raised this on purpose.
    for value in [getattr(error, "obj", None), *frames[-1].f_locals.values()]:
        kind = value if isinstance(value, type) else type(value)
        file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
        if "-packages/" in file and "-packages/ray/" not in file:
            return file
    return None


def announced(uses: Iterator[Any]) -> Any:
    """Print each use before it runs, so that even a hang or a crash can be laid to one."""
    while True:
        try:
            print("\nimagebuild-use: " + next(uses) + "\n", end="", flush=True)
        except StopIteration as end:
            return end.value


def main(name: str, seconds: str, arguments: str) -> None:
    faulthandler.dump_traceback_later(float(seconds), exit=True)
    print(f"\nimagebuild-pid: {os.getpid()}", flush=True)
    folder = os.path.dirname(os.path.abspath(__file__))
    importlib.import_module("imagebuild_probes")
    # The probes' names must not hide the image's modules.
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    path = os.path.join(folder, name + ".py")
    # Ray sends the functions of `__main__` by value, so workers need no copy of the probe.
    # As in a real script, `__builtins__` is the module: an old pydantic would pickle a dictionary.
    scope: dict[str, Any] = {"__name__": "__main__", "__builtins__": builtins}
    try:
        with open(path, encoding="utf-8") as file:
            exec(compile(file.read(), path, "exec", dont_inherit=True), scope)
        value = scope["main"](**json.loads(arguments))
        answer = {"value": announced(value) if inspect.isgenerator(value) else value}
    except Exception as error:
        answer = {"traceback": traceback.format_exc(), "suspect": suspect(error)}
    print("\nimagebuild-answer: " + json.dumps(answer) + "\n", end="", flush=True)
    # At exit, a driver would sleep half a second for late logs, and Python would search it for garbage.
    if "value" in answer and (ray := sys.modules.get("ray")) and ray.is_initialized():
        ray.shutdown()
    gc.freeze()


if __name__ == "__main__":
    main(*sys.argv[1:])
