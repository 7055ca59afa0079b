"""The paths of `pin --path`: `a.b[0].c`, with `[*]` for every item and `[name=x]` for those that match."""

import re
from collections.abc import Sequence

from builder.errors import InputError
from builder.formats.yaml_tree import Value

_STEP = re.compile(
    r"""(?:^|\.) (?: "(?P<quoted>[^"]+)" | (?P<key>[^.\[\]"]+) )
      | \.? \[ (?: (?P<index>\d{1,9}) | \* | (?P<field>[^\]=]+) = (?P<value>[^\]]+) ) \]""",
    re.VERBOSE,
)


def parse_path(path: str) -> list[re.Match[str]]:
    steps = list(_STEP.finditer(path))
    if not steps or "".join(step[0] for step in steps) != path:
        remedy = (
            "Write it as spec.containers[0].image; [*] takes every item, and [name=ray] those that match."
        )
        raise InputError(f"{path!r} is not a path", remedy)
    return steps


def follow(document: Value, steps: Sequence[re.Match[str]]) -> list[Value]:
    """The existing values that the path matches. Missing keys are not created."""
    found = [document]
    for step in steps:
        if key := step["quoted"] or step["key"]:
            found = [value[key] for value in found]
        elif step["index"]:
            found = [value[int(step["index"])] for value in found]
        else:
            found = [item for value in found for item in value]
            if step["field"]:
                found = [item for item in found if item[step["field"]].text == step["value"]]
    return [value for value in found if value.node]
