"""Validates SBOMs with the schemas and the validator that other projects publish."""

import json
from functools import cache
from importlib.resources import files

from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from jsonschema import Draft7Validator
from spdx_tools.spdx.parser.jsonlikedict.json_like_dict_parser import JsonLikeDictParser
from spdx_tools.spdx.validation.document_validator import validate_full_spdx_document


@cache
def _validators():
    spdx = json.loads(files("lib4sbom").joinpath("schemas/spdx/2.3-schema.json").read_bytes())
    return JsonStrictValidator(SchemaVersion.V1_6), Draft7Validator(spdx)


def valid_cyclonedx(text):
    assert _validators()[0].validate_str(text) is None
    return json.loads(text)


def valid_spdx(text):
    _validators()[1].validate(document := json.loads(text))
    assert [
        each.validation_message for each in validate_full_spdx_document(JsonLikeDictParser().parse(document))
    ] == []
    return document
