"""The kinds of text that a spec's keys take, each with its message for a wrong value."""

import re
from contextlib import suppress
from typing import Annotated
from urllib.parse import urlsplit

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from pydantic import AfterValidator
from pydantic_core import PydanticCustomError

from builder.model.layout import HOME, MAIN

SAFE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_BUILT_IN_SOURCES = r"base|file|(debian|ubuntu)(-security)?|(pytorch|index|url|git)-(cpu|cu\d+|[0-9a-f]{10})"


def refuse(cause: str, remedy: str) -> PydanticCustomError:
    return PydanticCustomError("refused", "{cause}", {"cause": cause, "remedy": remedy})


def matching(pattern: str | re.Pattern[str], what: str, remedy: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise refuse(f"{value!r} is not {what}", remedy)
        return value

    return AfterValidator(check)


def _unreserved(reserved: str, what: str) -> AfterValidator:
    def check(name: str) -> str:
        if re.fullmatch(reserved, name):
            raise refuse(f"the {what} name {name!r} is reserved", "Choose another name.")
        return name

    return AfterValidator(check)


def _address(value: str) -> str:
    # The value is never repeated in a message: it may hold a password.
    if "@" in value:
        raise refuse(
            "this address holds a user name or password, which anyone with the image could read",
            "Leave it out here. At run time, set the whole address (PIP_INDEX_URL and UV_DEFAULT_INDEX, "
            "or http_proxy and https_proxy) from a Kubernetes Secret, or mount a ~/.netrc.",
        )
    try:
        parts = urlsplit(value)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"[\s\0]", value):
        raise refuse("this is not an http or https address", 'Write it as "http://host:port/path".')
    return value


def source_address(value: str) -> str:
    if re.match(r"[^/]*(//)?[^/]*@", value):
        raise refuse(
            "this address holds a user name or password, which does not belong in a spec",
            "Leave it out here, and put the login in ~/.netrc, keyring or IMAGEBUILD_LOGIN_<HOST>.",
        )
    _address(value.replace("@", "%40"))
    return value


def fetched_address(value: str) -> str:
    """An address that is only fetched from, so a secret may stand in it as `${NAME}`."""
    source_address(_without_variables(value))
    return value


def place(value: str) -> str:
    """An address that is only fetched from, or a path."""
    if "://" in value:
        return fetched_address(value)
    if not re.fullmatch(r"[^\x00-\x1f]+", value):
        raise refuse("this is no path or address", "Write it on one line.")
    return value


def _without_variables(address: str) -> str:
    return re.sub(r"\$\{[A-Z0-9_]+\}", "1", re.sub(r"(?<=://)([^/:@]*:)?\$\{[A-Z0-9_]+\}@", "", address))


def _repository(value: str) -> str:
    if re.fullmatch(r"(ssh|git|file)://([\w.-]+@)?[^\s\0@]+|\w[\w.-]*@\w[\w.-]*:[^\s\0@]+", value):
        return value
    if value.startswith(("http://", "https://")):
        return fetched_address(value)
    raise refuse(
        "this is not a repository's address", 'Write "https://host/path.git" or "git@host:path.git".'
    )


def _apt_package(value: str) -> str:
    if is_deb(value):
        return place(value)
    if not re.fullmatch(r"[a-z0-9][a-z0-9+.-]+(=[A-Za-z0-9.+:~-]+)?", value):
        what = "an address that does not end in .deb" if "://" in value else repr(value)
        raise refuse(
            f"{what} is not a Debian package name", 'Give one package in each string, such as "git".'
        )
    return value


def is_deb(text: str) -> bool:
    """Whether an entry of an `apt` list names a file, and not a package."""
    return (re.split("[?#]", text)[0] if "://" in text else text).endswith(".deb")


def version_range(text: str) -> SpecifierSet:
    """Parse a version or a range. "2.44.1" is exact, and "2.44" means any 2.44.x."""
    text = text.strip()
    if text[:1].isdigit():
        return SpecifierSet(f"=={text}.*" if re.fullmatch(r"\d+(\.\d+)?", text) else f"=={text}")
    return SpecifierSet(text)


def _version_or_range(value: str) -> str:
    with suppress(InvalidSpecifier):
        if len(version_range(value)):
            return value
    raise refuse(f"{value!r} is no version or range", 'Write "2.44.1" or ">=2.50".')


Text = Annotated[str, matching(r"[^\0]*", "text: it holds a NUL", "Remove that character.")]
Word = Annotated[str, matching(r"[^\s,\0]+", "a single host name or range", "Give one in each string.")]
Address = Annotated[str, AfterValidator(_address)]
VersionRange = Annotated[str, AfterValidator(_version_or_range)]
ImagePath = Annotated[
    str,
    matching(
        r"(?!.*/\.\.(/|$))/[^\x00-\x1f]*",
        "an absolute path on one line, without '..'",
        f'Write it in full, such as "{HOME}/app".',
    ),
]
EnvName = Annotated[
    str,
    matching(SAFE_NAME, "a safe env name", "Use up to 64 letters, digits, '.', '_' and '-'."),
    _unreserved(f"{MAIN}|base|root", "env"),
]
ImageName = Annotated[
    str, matching(r"[\w.-]+(?<!\.toml)", "an image's name", 'For images/head.toml, write "head".')
]
SourceAddress = Annotated[str, AfterValidator(source_address)]
SourceName = Annotated[
    str,
    matching(
        r"[a-z0-9][a-z0-9_.-]{0,63}",
        "a source name",
        'Use up to 64 lower-case letters, digits and hyphens. An address goes in { name = "…", url = "…" }.',
    ),
    _unreserved(_BUILT_IN_SOURCES, "source"),
]
NamePattern = Annotated[
    str, matching(r"[A-Za-z0-9._*?-]+", "a name or a pattern", 'Write "acme" or "acme-*".')
]
VariableName = Annotated[str, matching(VARIABLE_NAME, "a variable name", "Use letters, digits and '_'.")]
AptPackage = Annotated[str, AfterValidator(_apt_package)]
IgnoredFinding = Annotated[
    str,
    matching(
        r"(imports|clashes|secrets):[^\x00-\x1f]+",
        "a finding that can be ignored",
        'Write "imports:MODULE", "clashes:PACKAGE" or "secrets:PATH".',
    ),
]
PythonVersion = Annotated[
    str,
    matching(r"3\.\d+(\.\d+)?|base", "a Python 3 version", 'Write "3.11", an exact "3.11.9", or "base".'),
]
FetchedAddress = Annotated[str, AfterValidator(fetched_address)]
Place = Annotated[str, AfterValidator(place)]
Repository = Annotated[str, AfterValidator(_repository)]
_NAME = r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?"
PackageName = Annotated[str, matching(_NAME, "a package's name", "Write the name alone, with no version.")]
PackageNameOrAll = Annotated[
    str, matching(rf"\*|{_NAME}", "a package's name", 'Write the name alone, or "*" for all.')
]
Revision = Annotated[str, matching(r"[^\s\0-][^\s\0]*", "a branch, a tag or a commit", 'Write it as "v1.2".')]
HubName = Annotated[
    str,
    matching(
        r"(?!.*(--|\.\.))(datasets/)?([A-Za-z0-9][A-Za-z0-9_.-]*/)?[A-Za-z0-9][A-Za-z0-9_.-]*",
        "a name on Hugging Face",
        'Write "owner/model", or "datasets/owner/name".',
    ),
]
Sha256 = Annotated[
    str,
    matching(r"(sha256:)?[0-9a-fA-F]{64}", "a SHA-256", "Write the 64 hex digits that sha256sum prints."),
    AfterValidator(lambda text: text.removeprefix("sha256:").lower()),
]
Mode = Annotated[str, matching(r"0?[0-7]{3}", "a mode", 'Write three octal digits in quotes, such as "755".')]
AptWord = Annotated[
    str, matching(r"[A-Za-z0-9_./+~{}-]+", "a suite or a component", "Give one word in each string.")
]
LabelName = Annotated[
    str,
    matching(r"[A-Za-z0-9][A-Za-z0-9_./-]*", "a label's name", 'Write it as "com.example.team".'),
    _unreserved(r"dev\.imagebuild\..*", "label"),
]
