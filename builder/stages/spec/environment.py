"""A conda environment.yml."""

import re
from pathlib import Path

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from builder.adapters.files import read_text
from builder.errors import InputError, Origin, nearest
from builder.model.definition import EnvRequest, Wanted
from builder.model.spec import VARIABLE_NAME
from builder.progress import log
from builder.stages.spec.requirements import add_line

_KEYS = ("name", "prefix", "channels", "dependencies", "variables", "platforms", "category")
_SELECTOR = re.compile(r"#\s*\[(not )?((?:linux|unix|osx|win|arm64)\w*)\]\s*$")


def read_environment_file(request: EnvRequest, path: Path, named_at: Origin) -> None:
    file = _File(path, read_text(path, named_at))
    for key, node in file.pairs(file.compose(), "the file"):
        if key.text not in _KEYS:
            raise InputError(f"unknown key {key.text}", nearest(key.text, _KEYS), key.origin)
        if key.text == "channels":
            for channel in map(file.scalar, file.items(node, "channels")):
                if channel.text not in ("conda-forge", "nodefaults"):
                    log.warning(
                        "%s: this channel is not used; packages come from conda-forge", channel.origin
                    )
        elif key.text == "dependencies":
            for item in file.items(node, "dependencies"):
                _add_dependency(request, file, item)
        elif key.text == "variables":
            for name, value in file.pairs(node, "variables"):
                if not VARIABLE_NAME.fullmatch(name.text):
                    cause = f"{name.text!r} is not a variable name"
                    raise InputError(cause, "Use letters, digits and '_'.", name.origin)
                request.variables[name.text] = file.scalar(value).text


def _add_dependency(request: EnvRequest, file: "_File", item: Node) -> None:
    if not isinstance(item, MappingNode):
        request.conda.append(file.scalar(item))
        return
    for key, node in file.pairs(item, "a dependency"):
        if key.text == "pip":
            for line in file.items(node, "pip"):
                add_line(request, file.scalar(line))
        elif key.text in ("sel(linux)", "sel(unix)"):
            request.conda.append(file.scalar(node))
        elif key.text not in ("sel(osx)", "sel(win)"):
            remedy = "Write a package as `- name=1.2`; only `- pip:` has a list below it."
            raise InputError(f"unknown kind of dependency: {key.text}", remedy, key.origin)


class _File:
    """YAML as nodes, which keep their lines and their text: `1.10` does not become 1.1."""

    def __init__(self, path: Path, text: str) -> None:
        self.path, self.text, self.lines = path, text, text.split("\n")

    def compose(self) -> Node:
        try:
            root: Node | None = yaml.compose(self.text, yaml.SafeLoader)
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            origin = Origin(self.path, mark.line + 1 if mark else None)
            cause = f"broken YAML: {getattr(error, 'problem', None) or str(error).splitlines()[0]}"
            raise InputError(cause, "Correct the syntax; indent with spaces.", origin) from None
        if root is None:
            raise InputError("the file is empty", "List packages under `dependencies:`.", Origin(self.path))
        return root

    def scalar(self, node: Node) -> Wanted:
        if not isinstance(node, ScalarNode):
            raise InputError("expected one value here", "Put it in quotes.", self._origin(node))
        return Wanted(node.value, self._origin(node))

    def items(self, node: Node, what: str) -> list[Node]:
        if not isinstance(node, SequenceNode) and node.value != "":
            raise InputError(f"{what} must be a list", "Start each item with `- `.", self._origin(node))
        return [item for item in node.value if self._is_for_linux(item)]

    def pairs(self, node: Node, what: str) -> list[tuple[Wanted, Node]]:
        if not isinstance(node, MappingNode) and node.value != "":
            raise InputError(f"{what} must be a mapping", "Write `key: value` lines.", self._origin(node))
        return [(self.scalar(key), value) for key, value in node.value]

    def _is_for_linux(self, node: Node) -> bool:
        """By its selector, a comment such as `# [osx]`. One that names an architecture counts for both."""
        selector = _SELECTOR.search(self.lines[node.start_mark.line])
        return not selector or selector[2].startswith(("linux", "unix")) != bool(selector[1])

    def _origin(self, node: Node) -> Origin:
        return Origin(self.path, node.start_mark.line + 1)
