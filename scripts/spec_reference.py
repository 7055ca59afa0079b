"""Make docs/spec.md and images/spec.schema.json from the spec's model. `make schema` runs this."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from builder.adapters.files import MAX_TEXT_BYTES, write_file
from builder.formats.yaml_tree import MAX_DEPTH
from builder.model.definition import MAX_NESTING, MAX_REQUIREMENTS
from builder.model.spec import Spec
from builder.stages.init.starter import SCHEMA_FILE, json_schema

REPOSITORY = Path(__file__).parent.parent
SCHEMA = Spec.model_json_schema()

INTRODUCTION = f"""\
<!-- Made by `make schema` from builder/model/spec.py. -->
# The spec

To start a spec, run:

```sh
imagebuild init NAME
```

This writes `images/NAME.toml`. A minimal spec looks like this:

```toml
#:schema ./{SCHEMA_FILE}
python = "3.11"

[ray]
version = "2.44.1"
```

`init` also writes a JSON Schema beside the spec. The first line points to it, so that an editor that uses \
Taplo can complete and check the keys.

An unknown key is an error. Each path is relative to the file that it is written in. A file whose name \
starts with `_` does not define an image, but other specs can build on it with `extends`. \
[Adopting](adopting.md#files-that-a-spec-names) says what requirements and environment files may hold.
"""
LIMITS = f"""\
## Limits

imagebuild refuses input that exceeds one of these limits as soon as it reads that input.

| what | at most |
| --- | --- |
| A spec, or a text file that it names | {MAX_TEXT_BYTES // 10**6} MB |
| Requirements, constraints and conda packages of one env | {MAX_REQUIREMENTS:,} |
| Depth of `extends`, of `-r` and `-c`, and of local packages | {MAX_NESTING} |
| Depth of YAML | {MAX_DEPTH} |
| `[[download]]` tables | {SCHEMA["properties"]["download"]["maxItems"]} |
| `[[run]]` commands | {SCHEMA["properties"]["run"]["maxItems"]} |
"""

Node = dict[str, Any]


def resolved(node: Node) -> Node:
    options = [option for option in node.get("anyOf", [node]) if option.get("type") != "null"]
    return dict(
        SCHEMA["$defs"][options[0]["$ref"].rpartition("/")[2]] if "$ref" in options[0] else options[0]
    )


def table_of(name: str, node: Node) -> tuple[str, Node] | None:
    """The header and the keys, if the value is made of tables."""
    node = resolved(node)
    for header, inner in (
        (f"[{name}]", node),
        (f"[[{name}]]", node.get("items")),
        (f"[{name}.NAME]", node.get("additionalProperties")),
    ):
        if inner and "properties" in resolved(inner):
            return header, resolved(inner)
    return None


def kind_of(node: Node) -> str:
    node = resolved(node)
    if choices := node.get("enum"):
        return " or ".join(f"`{json.dumps(choice)}`" for choice in choices)
    if node["type"] == "array":
        return f"list of {kind_of(node['items'])}"
    names = {"string": "text", "boolean": "`true` or `false`", "object": "table of text", "integer": "number"}
    return str(node.get("format") or names[node["type"]])


def sections(name: str, title: str, table: Node, description: str) -> Iterator[str]:
    rows = []
    below: list[str] = []
    for key, node in table["properties"].items():
        text, path = " ".join(node.get("description", "").split()), f"{name}.{key}".lstrip(".")
        if inner := table_of(path, node):
            required = "Required. " * (key in table.get("required", ()))
            below += sections(path, f"`{inner[0]}`", inner[1], required + text)
            continue
        default = f"`{json.dumps(node['default'])}`" if node.get("default") not in (None, [], {}) else ""
        default = "required" if key in table.get("required", ()) else default
        rows.append(f"| `{key}` | {kind_of(node)} | {default} | {text} |\n")
    head = "| key | value | default | meaning |\n| --- | --- | --- | --- |\n"
    if rows:
        yield "\n\n".join(filter(None, [f"## {title}", description.strip(), head + "".join(rows)]))
    yield from below


def pages() -> dict[Path, str]:
    reference = "\n".join([INTRODUCTION, *sections("", "Top level", SCHEMA, ""), LIMITS])
    return {REPOSITORY / "docs" / "spec.md": reference, REPOSITORY / "images" / SCHEMA_FILE: json_schema()}


if __name__ == "__main__":
    for path, text in pages().items():
        if write_file(path, text):
            print(f"wrote {path.relative_to(REPOSITORY)}")
