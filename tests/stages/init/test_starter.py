import json

import jsonschema
import pytest

from builder.project import Project
from builder.stages.init.starter import json_schema
from scripts.spec_reference import pages


def test_the_starter_is_a_spec_and_names_a_schema_that_is_there(imagebuild, tmp_path):
    assert imagebuild(tmp_path, "init", "demo", "--json").ok().json["images"][0]["spec"] == "images/demo.toml"
    definition = Project(tmp_path).definition("demo")
    schema = definition.path.read_text().splitlines()[0].removeprefix("#:schema ")
    assert (tmp_path / "images" / schema).read_text() == json_schema()


@pytest.mark.parametrize("arguments", [["../up"], [], ["--github", "--from", "requirements.txt"]])
def test_init_needs_a_safe_name(imagebuild, tmp_path, arguments):
    assert imagebuild(tmp_path, "init", *arguments).code == 2
    assert not list(tmp_path.iterdir())


def test_the_schema_takes_a_spec_and_rejects_a_misspelt_key():
    schema = json.loads(json_schema())
    jsonschema.validate({"copy": [{"from": "a", "to": "/a"}], "sources": {"conda": ["a"]}}, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"packages": {"pip_files": []}}, schema)


def test_the_reference_and_the_schema_are_those_of_the_model():
    stale = [path.name for path, text in pages().items() if path.read_text() != text]
    assert not stale, "run make schema"
