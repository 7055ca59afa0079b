"""The licence that a Python package declares, in its metadata or in its project's files."""

import ast
import configparser
import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from packaging.metadata import parse_email

from builder.model.licenses import stated

PROJECT_FILES = ("PKG-INFO", "pyproject.toml", "setup.cfg", "setup.py")
_NO_NAME = re.compile(r"(?i)^(copyright|see |dual licen|(licen[cs]e|copying)(\.\w+)?$)")


def read_distribution(metadata: bytes | str) -> tuple[str, str, tuple[str, ...]]:
    """The name, version and licences in a METADATA or PKG-INFO file."""
    fields, _ = parse_email(metadata)
    licenses = _declared(
        fields.get("license_expression") or fields.get("license"), fields.get("classifiers", ())
    )
    return fields.get("name", ""), fields.get("version", ""), licenses


def project_licenses(texts: Mapping[str, str]) -> tuple[str, ...]:
    """`texts` are those of `PROJECT_FILES` that the project has. None of its code is run."""
    readers = (_in_pkg_info, _in_pyproject, _in_setup_cfg, _in_setup_py)
    for name, read in zip(PROJECT_FILES, readers, strict=True):
        # Whatever builds the package reports a malformed file.
        with suppress(ValueError, TypeError, AttributeError, SyntaxError, configparser.Error):
            if found := read(texts.get(name, "")):
                return found
    return ()


def _declared(field: object, classifiers: Iterable[str]) -> tuple[str, ...]:
    """The field is the more exact of the two, unless it only points at a file or says that there are two."""
    paths = [[part.strip() for part in each.split("::")] for each in classifiers]
    classified = stated(path[-1] for path in paths if path[0] == "License" and path[-1] != "OSI Approved")
    return tuple(name for name in stated([field]) if not _NO_NAME.search(name)) or classified


def _in_pkg_info(text: str) -> tuple[str, ...]:
    return read_distribution(text)[2]


def _in_pyproject(text: str) -> tuple[str, ...]:
    data = tomllib.loads(text)
    for table in (data.get("project", {}), data.get("tool", {}).get("poetry", {})):
        field = table.get("license")
        if found := _declared(
            field.get("text") if isinstance(field, dict) else field, table.get("classifiers", ())
        ):
            return found
    return ()


def _in_setup_cfg(text: str) -> tuple[str, ...]:
    config = configparser.RawConfigParser(strict=False)
    config.read_string(text)
    field, classifiers = (config.get("metadata", key, fallback="") for key in ("license", "classifiers"))
    return _declared(field, classifiers.splitlines())


def _in_setup_py(text: str) -> tuple[str, ...]:
    found: dict[str, Any] = {}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.keyword) and node.arg in ("license", "classifiers"):
            with suppress(ValueError):
                found[node.arg] = ast.literal_eval(node.value)
    return _declared(found.get("license"), found.get("classifiers", ()))
