"""Activates an image's conda envs, in place of the conda program that its spec leaves out.

It does what Ray asks of conda for runtime_env={"conda": NAME}. As with conda, the shell function in
etc/profile.d/conda.sh evaluates what `conda shell.posix activate` prints.
"""

from __future__ import annotations

import json
import os
import shlex
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

USAGE = """\
This image was built with leave-out = ["conda"], so it can use its envs, but cannot make or change one.
Add packages and envs to the image's spec, or remove "conda" from leave-out there. These commands work:
  conda activate NAME|PREFIX
  conda deactivate
  conda run -n NAME|-p PREFIX COMMAND...
  conda env list [--json]
  conda info [--json]"""


class Conda:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.envs = sorted(path.parent for path in root.glob("envs/*/conda-meta"))
        self.level = int(os.environ.get("CONDA_SHLVL") or 0) if os.environ.get("CONDA_PREFIX") else 0
        self.active = Path(os.environ["CONDA_PREFIX"]) if self.level else None

    def find(self, name: str) -> Path:
        prefix = Path(os.path.abspath(name)) if "/" in name else self.root / "envs" / name
        if not (prefix / "conda-meta").is_dir():
            names = ", ".join(env.name for env in self.envs)
            sys.exit(f"conda: this image has no env {name}. It has: {names}.")
        return prefix

    def activate(self, prefix: Path) -> Iterator[str]:
        level = self.level + (prefix != self.active)
        yield from self._leave()
        if self.active and prefix != self.active:
            yield _export(f"CONDA_PREFIX_{self.level}", self.active)
        yield from self._enter(prefix, level)

    def deactivate(self) -> Iterator[str]:
        yield from self._leave()
        if self.level > 1 and (previous := os.environ.get(f"CONDA_PREFIX_{self.level - 1}")):
            yield f"unset CONDA_PREFIX_{self.level - 1}"
            yield from self._enter(Path(previous), self.level - 1)
        else:
            yield "unset CONDA_PREFIX CONDA_DEFAULT_ENV"
            yield _export("CONDA_SHLVL", 0)

    def _enter(self, prefix: Path, level: int) -> Iterator[str]:
        yield f'export PATH={shlex.quote(f"{prefix}/bin")}:"$PATH"'
        yield _export("CONDA_PREFIX", prefix)
        yield _export("CONDA_DEFAULT_ENV", prefix.name if prefix in self.envs else prefix)
        yield _export("CONDA_SHLVL", level)
        for name, value in _variables(prefix).items():
            yield f'[ -z "${{{name}+set}}" ] || export __CONDA_SHLVL_{level - 1}_{name}="${name}"'
            yield _export(name, value)
        yield from map(_source, sorted(prefix.glob("etc/conda/activate.d/*.sh")))

    def _leave(self) -> Iterator[str]:
        if not self.active:
            return
        folders = os.environ.get("PATH", "").split(":")
        if f"{self.active}/bin" in folders:
            folders.remove(f"{self.active}/bin")
        yield _export("PATH", ":".join(folders))
        yield from map(_source, sorted(self.active.glob("etc/conda/deactivate.d/*.sh"), reverse=True))
        for name in _variables(self.active):
            saved = f"__CONDA_SHLVL_{self.level - 1}_{name}"
            yield _export(name, os.environ[saved]) if saved in os.environ else f"unset {name}"
            yield f"unset {saved}"

    def run(self, words: list[str]) -> None:
        prefix, start = self.active, ""
        while words and words[0].startswith("-"):
            option, has_value, value = words.pop(0).partition("=")
            if option in ("-n", "--name", "-p", "--prefix", "--cwd") and (has_value or words):
                value = value if has_value else words.pop(0)
                if option == "--cwd":
                    start = f"cd {shlex.quote(value)} && "
                else:
                    prefix = self.find(value)
            elif option == "--":
                break
            elif option not in ("--no-capture-output", "--live-stream", "-s"):
                sys.exit(f"conda run {option} is not available.\n{USAGE}")
        if not (prefix and words):
            sys.exit(f"conda run needs an env and a command.\n{USAGE}")
        script = "\n".join([*self.activate(prefix), f'{start}exec "$@"'])
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and so would the command.
        os.execv("/bin/bash", ["bash", "-c", script, "conda", *words])

    def describe(self, as_json: bool) -> str:
        if not as_json:
            return "\n".join(f"{env.name:24} {'*' if env == self.active else ' '} {env}" for env in self.envs)
        root = self.root
        facts = {"conda_prefix": root, "root_prefix": root, "active_prefix": self.active, "envs": self.envs}
        return json.dumps(facts, default=str, indent=2)


def _variables(prefix: Path) -> dict[str, str]:
    """Those that the env's packages declare, without a script."""
    found: dict[str, str] = {}
    for path in sorted(prefix.glob("etc/conda/env_vars.d/*")):
        found.update(json.loads(path.read_bytes()))
    return {name.upper(): value for name, value in found.items() if name.isidentifier()}


def _export(name: str, value: object) -> str:
    return f"export {name}={shlex.quote(str(value))}"


def _source(script: Path) -> str:
    return f". {shlex.quote(str(script))}"


def main(root: Path, words: list[str]) -> None:
    conda, plain = Conda(root), [word for word in words if word != "--json"]
    if words[:2] == ["shell.posix", "activate"] and len(words) <= 3:
        print(*conda.activate(conda.find([*words, "base"][2])), "hash -r", sep="\n")
    elif words == ["shell.posix", "deactivate"]:
        print(*conda.deactivate(), "hash -r", sep="\n")
    elif words in (["shell.bash", "hook"], ["shell.posix", "hook"]):
        print(_source(root / "etc/profile.d/conda.sh"))
    elif words[:1] == ["run"]:
        conda.run(words[1:])
    elif plain in (["info"], ["info", "--envs"], ["info", "-e"], ["env", "list"]):
        print(conda.describe("--json" in words))
    elif words == ["info", "--base"]:
        print(root)
    elif words in ([], ["--help"], ["-h"]):
        print(USAGE)
    elif words[0] in ("activate", "deactivate"):
        sys.exit(f"conda: run `{_source(root / 'etc/profile.d/conda.sh')}` in this shell first.")
    else:
        print(f"conda {' '.join(words[:2])} is not available.\n{USAGE}", file=sys.stderr, flush=True)
        if words[:2] == ["env", "create"]:
            time.sleep(1)  # Ray drops whatever it reads after this process has ended.
        sys.exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[0]).absolute().parent.parent, sys.argv[1:])
