"""The packages that a Python package brings along: vendored distributions, and the libraries in its jars."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

from packaging.utils import canonicalize_name
from pydantic import ValidationError

from builder.formats.python_licenses import read_distribution
from builder.model.licenses import stated
from builder.model.metadata import Contained
from builder.stages.lock.metadata.archives import MAX_MEMBER_BYTES, zip_content

METADATA = r"[^/]+\.(?:dist-info/METADATA|egg-info/PKG-INFO|egg-info)"
_VENDORED = re.compile(rf".+/{METADATA}")
_POM = re.compile(r"(META-INF/maven/[^/]+/[^/]+/pom)\.properties")


def bundling(sizes: dict[str, int]) -> list[str]:
    """The paths that are worth reading, of these in site-packages. Too many jars would be a download."""
    jars = [path for path in sizes if path.endswith(".jar")]
    few_jars = sum(sizes[path] for path in jars) <= MAX_MEMBER_BYTES
    return [*filter(_VENDORED.fullmatch, sizes), *(jars if few_jars else ())]


def bundled_in(files: Iterable[tuple[str, bytes]]) -> tuple[Contained, ...]:
    found: set[Contained] = set()
    for path, content in files:
        # Packages also bring broken samples along, for their tests.
        with suppress(BadZipFile, ValidationError):
            found.update(_in_jar(path, content) if path.endswith(".jar") else distribution_at(path, content))
    return tuple(
        sorted(found, key=lambda each: (each.kind, each.name, each.version, each.path, each.licenses))
    )


def distribution_at(path: str, metadata: bytes) -> Iterator[Contained]:
    name, version, licenses = read_distribution(metadata)
    with suppress(ValidationError):
        yield Contained(
            kind="pypi", name=canonicalize_name(name), version=version, path=path, licenses=licenses
        )


def _in_jar(path: str, content: bytes) -> Iterator[Contained]:
    with ZipFile(io.BytesIO(content)) as jar:
        for pom in filter(None, map(_POM.fullmatch, jar.namelist())):
            text = zip_content(jar, pom[0]).decode("latin-1")
            fields = dict(re.findall(r"(?m)^(groupId|artifactId|version) *= *(\S+)", text))
            if len(fields) == 3:
                name, licenses = (
                    f"{fields['groupId']}:{fields['artifactId']}",
                    _licenses(jar, f"{pom[1]}.xml"),
                )
                yield Contained(
                    kind="maven", name=name, version=fields["version"], path=path, licenses=licenses
                )


def _licenses(jar: ZipFile, pom: str) -> tuple[str, ...]:
    with suppress(KeyError, LookupError, ValueError, ElementTree.ParseError):
        names = ElementTree.fromstring(zip_content(jar, pom)).iterfind("{*}licenses/{*}license/{*}name")
        return stated(name.text for name in names)
    return ()
