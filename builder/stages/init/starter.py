"""A first spec, and the schema that gives an editor its completion."""

import json
import os
from pathlib import Path

from pydantic.json_schema import GenerateJsonSchema

from builder.adapters.files import write_file
from builder.errors import InputError, Origin
from builder.model.platform import Platform
from builder.model.spec import Spec
from builder.project import Project

SCHEMA_FILE = "spec.schema.json"

_STARTER = """\
python = "3.11"
platforms = {platforms}

[ray]
version = ">=2.50"  # The lock holds the exact one.
extras = ["default"]  # Add "serve" for a RayService, and "client" for ray:// addresses.

[packages]
pip = []
# pip-files = ["../requirements.txt"]
# conda = ["ffmpeg"]
# apt = ["git"]

# A baked conda env, for runtime_env={{"conda": "training"}}.
# [envs.training]
# file = "environment.yml"

# [[copy]]
# from = "../app"
# to = "/home/ray/app"
"""


def json_schema() -> str:
    schema = Spec.model_json_schema()
    schema["$schema"] = GenerateJsonSchema.schema_dialect
    # An editor validates one file at a time, and a required key may come from `extends`.
    del schema["$defs"]["Torch"]["required"]
    return json.dumps(schema, indent=2) + "\n"


def default_platforms() -> list[Platform]:
    return sorted({Platform.AMD64, Platform.of_machine()})


def new_spec_path(project: Project, name: str) -> Path:
    path = project.spec_path(name)
    if os.path.lexists(path):
        raise InputError("this spec exists already", "Edit it, or choose another name.", Origin(path))
    return path


def write_spec(path: Path, text: str) -> None:
    """Write a spec, with the schema beside it so that an editor finds the right version offline."""
    write_file(path.with_name(SCHEMA_FILE), json_schema())
    write_file(path, f"#:schema ./{SCHEMA_FILE}\n{text}")


def write_starter(project: Project, name: str) -> Path:
    path = new_spec_path(project, name)
    write_spec(path, _STARTER.format(platforms=json.dumps(default_platforms())))
    return path
