"""Import a simple Dockerfile based on an official Ray image. Its folder is the build context."""

import glob
import posixpath
import re
import shlex
from pathlib import Path

from builder.errors import InputError, Origin
from builder.formats.dockerfile import Instruction, exec_form, read_instructions
from builder.model.definition import Located
from builder.model.layout import HOME
from builder.stages.init.importers.commands import ScriptReader
from builder.stages.init.importers.draft import Draft, is_secret
from builder.stages.init.importers.official_images import add_image

_REASONS = {
    "USER": "the image runs as ray, and installs need no other user",
    "CMD": "KubeRay and the launcher give their own command",
    "ENTRYPOINT": "KubeRay and the launcher give their own command",
}
_UNKNOWN_COMMAND = "it installs no package; if it needs no network, add it as [[run]]"
_VARIABLE = re.compile(r"\$(?:\{(\w+)(?::-([^}]*))?\}|(\w+))")


def import_dockerfile(draft: Draft, text: str) -> None:
    instructions = list(read_instructions(text, draft.file))
    stages = [index for index, each in enumerate(instructions) if each.keyword == "FROM"]
    if not stages:
        raise InputError("this Dockerfile has no FROM", "Check that it is whole.", Origin(draft.file))
    stage = _Stage(draft)
    for index, instruction in enumerate(instructions):
        if stages[0] <= index < stages[-1]:
            draft.leave(instruction.line, "only the last stage is translated")
            continue
        try:
            stage.take(instruction)
        except ValueError:
            draft.leave(instruction.line, "its arguments cannot be read")


class _Stage:
    def __init__(self, draft: Draft) -> None:
        self.draft, self.context = draft, draft.file.absolute().parent
        self.variables = {"HOME": HOME}
        self.workdir = HOME

    def take(self, instruction: Instruction) -> None:
        draft, line, variables = self.draft, instruction.line, self.variables
        text = _VARIABLE.sub(lambda m: variables.get(m[1] or m[3]) or m[2] or m[0], instruction.arguments)
        if instruction.keyword == "RUN":
            return self._run(text, line)
        if instruction.keyword not in ("FROM", "ARG", "ENV", "WORKDIR", "COPY", "ADD"):
            return draft.leave(line, _REASONS.get(instruction.keyword, "a spec has no such setting"))
        words = exec_form(text) or shlex.split(text.replace("\\\n", ""))
        match instruction.keyword, [word for word in words if not word.startswith("--")]:
            case "FROM", [image, *_]:
                add_image(draft, Located(image, line.origin))
                if python := re.search(r"(?:^|/)python:(3\.\d+)", image):
                    draft.pythons.append(Located(f"=={python[1]}.*", line.origin))
            case "ARG", pairs:
                defaults = (pair.split("=", 1) for pair in pairs if "=" in pair)
                variables |= {name: value for name, value in defaults if not is_secret(name)}
            case "ENV", [name, *_]:
                pairs = words if "=" in name else [f"{name}={' '.join(words[1:])}"]
                for name, value in (pair.split("=", 1) for pair in pairs):
                    if draft.set_variable(name, Located(value, line.origin)):
                        variables[name] = value
            case "WORKDIR", [path] if "$" not in path:
                draft.workdir = self.workdir = self._absolute(path)
            case "COPY" | "ADD", [*sources, to] if sources and not re.search(r"--from|://|<<|\$", text):
                self._copy(sources, to, line)
            case _:
                draft.leave(line, "it needs another stage, the network or a variable without a value")

    def _run(self, text: str, line: Located) -> None:
        script = re.sub(r"^(--\S+\s+(\\\n\s*)?)+", lambda found: "\n" * found[0].count("\n"), text)
        if words := exec_form(script):
            script = words[2] if words[1:2] == ["-c"] and len(words) == 3 else shlex.join(words)
        elif heredoc := re.fullmatch(r"<<-?['\"]?(\w+)['\"]?(\n.*)\1", script, re.DOTALL):
            script = heredoc[2]
        file, first = line.origin.file, line.origin.line or 1
        reader = ScriptReader(self.draft, self._locate)
        reader.read(script, lambda number: Origin(file, first + number - 1), _UNKNOWN_COMMAND)

    def _copy(self, sources: list[str], to: str, line: Located) -> None:
        existing = (HOME, "/tmp", self.workdir)
        is_folder = to.endswith(("/", ".")) or len(sources) > 1 or self._absolute(to) in existing
        for source in sources:
            names = sorted(glob.glob(source.lstrip("/") or ".", root_dir=self.context))
            if not names:
                self.draft.leave(line, f"{source} is not in the Dockerfile's folder")
            for path in (self.context / name for name in names):
                if line.text.upper().startswith("ADD") and re.search(r"\.(tar(\.\w+)?|tgz)$", path.name):
                    self.draft.leave(line, "[[copy]] unpacks no archive")
                else:
                    below = path.name if is_folder and not path.is_dir() else ""
                    self.draft.copies.append((path, self._absolute(posixpath.join(to, below))))

    def _absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.workdir, re.sub(r"^~", HOME, path)))

    def _locate(self, name: str) -> Path | None:
        in_image = Path(self._absolute(name))
        for source, to in reversed(self.draft.copies):
            if in_image.is_relative_to(to) and (path := source / in_image.relative_to(to)).exists():
                return path
        return None
