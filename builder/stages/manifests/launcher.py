"""Check the launcher's shell commands against the lock. Nothing is run or expanded."""

import re
from collections.abc import Collection, Iterator
from posixpath import basename

from builder.errors import Origin
from builder.formats.command_line import CONDA, PIP, CommandLine, parse
from builder.formats.shell import commands_in
from builder.formats.yaml_tree import Value
from builder.model.layout import MAIN
from builder.model.manifests import Finding
from builder.stages.manifests.findings import LAUNCHER_DOWNLOAD, LAUNCHER_INSTALL
from builder.stages.manifests.left_out import command_finding
from builder.stages.manifests.packages import Contents

CONDA_PROGRAMS = ("conda", "mamba", "micromamba")
_PIP = re.compile(r"(.*/)?pip[\d.]*")
_REINSTALLS = ("--force-reinstall", "--reinstall", "-I", "--ignore-installed")
# These options name something to install.
_SOURCES = ("-r", "-e", "--requirement", "--requirements", "--editable", "--group")


def command_findings(command: Value, image: Contents) -> Iterator[Finding]:
    """Check one command. Each runs in a new shell, so an activated env does not carry over."""
    env: str | None = MAIN
    for line, words in _commands_that_run(command.text):
        origin = command.origin_of_line(line)
        if finding := command_finding(words, origin, image):
            yield finding
            continue
        if (name := activated(words)) and not (env := image.env_named(name)):
            yield image.unknown_env(name, origin)
        if any(_PIP.fullmatch(word) for word in words) and words[0] not in ("echo", "printf"):
            yield from _pip_findings(words, origin, image, env or MAIN)
        elif not {*CONDA_PROGRAMS}.isdisjoint(map(basename, words[:2])):
            install = _subcommand(words, "install", CONDA)
            if names := [*install.operands, *install.values("-f", "--file")]:
                yield _download(names, origin, image)


def _commands_that_run(script: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each command's line and words. A continued line has the number of its first line."""
    continued = {number + 1 for number, text in enumerate(script.split("\n"), 1) if text.endswith("\\")}
    found_ray = False
    for command in commands_in(script, nested=True):
        # Ray is in the image, so what follows `which ray ||` never runs.
        if not (found_ray and "||" in command.after):
            line = next(number for number in range(command.line, 0, -1) if number not in continued)
            yield line, command.arguments
        asks = re.search(r"\b(which|command -v) ray\b", command.text) is not None
        found_ray = asks or (found_ray and "&&" in command.after)


def activated(words: list[str]) -> str | None:
    match words:
        case [program, "activate", *rest] if basename(program) in (*CONDA_PROGRAMS, "source", "."):
            return next((word for word in rest if not word.startswith("-")), "base")
        case [program, "run", "-n" | "--name" | "-p" | "--prefix", name, *_] if (
            basename(program) in CONDA_PROGRAMS
        ):
            return name
    return None


def _subcommand(words: list[str], name: str, with_value: Collection[str]) -> CommandLine:
    return parse(words[words.index(name) + 1 :] if name in words else [], with_value, mixed=True)


def _pip_findings(words: list[str], origin: Origin, image: Contents, env: str) -> Iterator[Finding]:
    install = _subcommand(words, "install", PIP)
    removed = [image.judge(name, env).locked for name in _subcommand(words, "uninstall", PIP).operands]
    undone, added = [locked for locked in removed if locked], install.values(*_SOURCES)
    for text in install.operands:
        verdict = image.judge(text, env)
        replaces = install.has(*_REINSTALLS) or (install.has("-U", "--upgrade") and not verdict.exact)
        if verdict.locked and (verdict.contradicts or replaces):
            undone.append(verdict.locked)
        elif not verdict.met:
            added.append(text)
    if undone:
        remedy = f"Remove the command, and ask for the packages and versions that you need in {image.spec}."
        message = f"this pip command would undo the lock's {', '.join(undone)}"
        yield LAUNCHER_INSTALL.at(origin, message, remedy)
    if added:
        yield _download(added, origin, image)


def _download(packages: list[str], origin: Origin, image: Contents) -> Finding:
    message = f"every node would install {', '.join(packages)} at start, which may replace locked packages"
    return LAUNCHER_DOWNLOAD.at(origin, message, f"Move them to [packages] in {image.spec}.")
