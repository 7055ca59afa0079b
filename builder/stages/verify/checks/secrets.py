"""Look for credentials in an image's variables, history and settings. Report the place, never the value."""

import re
from collections.abc import Iterator

from builder.stages.verify.definitions import Failure, Note, check, listed
from builder.stages.verify.host import SH, glob
from builder.stages.verify.testbed import Testbed

_IN_A_HOME = (
    *(".pip/pip.conf", ".config/pip/pip.conf", ".config/uv/uv.toml", ".local/share/uv/credentials/*"),
    *(".condarc", ".conda/.condarc", ".conda/condarc", ".config/conda/.condarc", ".mambarc"),
    *(".netrc", ".pypirc", ".config/pypoetry/auth.toml", ".npmrc", ".wgetrc", ".curlrc"),
    *(".gitconfig", ".git-credentials", ".ray/auth_token"),
)
_IN_A_PREFIX = ("pip.conf", ".condarc", "condarc", "condarc.d/*", "conda-meta/state")
_IN_ETC = (
    *("pip.conf", "xdg/pip/pip.conf", "uv/uv.toml", "conda/.condarc", "conda/condarc"),
    *("apt/auth.conf", "apt/auth.conf.d/*", "apt/apt.conf", "apt/apt.conf.d/*"),
    *("apt/sources.list", "apt/sources.list.d/*", "environment", "profile.d/*", "wgetrc"),
)
_FILE_VARIABLES = ("PIP_CONFIG_FILE", "UV_CONFIG_FILE", "CONDARC", "NETRC", "RAY_AUTH_TOKEN_PATH")

# A value is not a credential if it is a boolean or refers to a variable or a file.
_VALUE = r"""["']?(?!(?:true|false|none|null|yes|no|on|off|[01])\b)[^\s"'$/<{\\=][^\s"']*"""
_CREDENTIALS = {
    "an address with a password": r"://[^/\s:@]*:(?![$%][{(A-Z_]|\*+@)[^/\s@]+@",
    "an address with a token": r"https?://[\w-]{16,}:?@|/t/[\w-]{16,}/",
    "a password or token": r"(?i:(?:token|secret|passw(?:or)?d|(?:api|access|secret|private)[_-]?key))"
    rf"""["']?[ \t]*[=:][ \t]*{_VALUE}""",
    "a login": rf"\bmachine\s+\S+\s+(?:login\s+\S+\s+)?password\s+{_VALUE}|--password\s+{_VALUE}",
    "an authorization header": rf"(?i:authorization: *(?:bearer|basic|token) +){_VALUE}",
    "a private key": r"-----BEGIN [A-Z ]*PRIVATE KEY",
}


def credential_in(text: str) -> str | None:
    """What kind of credential the text holds."""
    code = re.sub(r"(?m)^\s*#(?!\(nop\)).*", "", text)
    return next((kind for kind, pattern in _CREDENTIALS.items() if re.search(pattern, code)), None)


@check("secrets", position=140)
def test_no_credential_is_baked_in(testbed: Testbed, note: Note) -> None:
    places = dict(_places(testbed))
    found = [
        f"{kind} in {place}"
        for place, text in places.items()
        if (kind := "a Ray token" if place.endswith("/auth_token") and text else credential_in(text))
    ]
    if found:
        remedy = "revoke it, take it out of the image, and supply it at run time from a Secret"
        raise Failure(f"the image holds {listed(found, most=8)}", remedy)
    note(f"none in the variables, the history or the settings files ({len(places)} places)")


def _places(testbed: Testbed) -> Iterator[tuple[str, str]]:
    variables, image = testbed.variables, testbed.image
    for name, value in variables.items():
        yield f"the variable {name}", f"{name}={value}"
    for number, command in enumerate(testbed.history(), 1):
        yield f"step {number} of the history", command
    homes = ["/root", "/home/*", variables.get("HOME", "/root")]
    prefixes = [*(env.prefix for env in image.envs), *filter(None, [image.conda_root])]
    patterns = [
        *(f"{home}/{name}" for home in homes for name in _IN_A_HOME),
        *(f"{prefix}/{name}" for prefix in prefixes for name in _IN_A_PREFIX),
        *(f"/etc/{name}" for name in _IN_ETC),
        *(variables[name] for name in _FILE_VARIABLES if name in variables),
    ]
    host = testbed.pod.host(SH, user="0")
    for path in sorted(set(glob(host, patterns, "-f"))):
        yield path, host.file(path).content_string[:100_000]
