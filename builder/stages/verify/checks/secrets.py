"""Anyone who can pull an image can read these places. The report says where, and never what."""

import re
from collections.abc import Iterator

from builder.stages.verify.check import Failure, Note, check, listed
from builder.stages.verify.testbed import Testbed

_IN_A_HOME = (
    *(".pip/pip.conf", ".config/pip/pip.conf", ".config/uv/uv.toml", ".local/share/uv/credentials/*"),
    *(".condarc", ".conda/.condarc", ".conda/condarc", ".config/conda/.condarc", ".mambarc"),
    *(".netrc", ".pypirc", ".config/pypoetry/auth.toml", ".npmrc", ".wgetrc", ".curlrc"),
    *(".gitconfig", ".git-credentials", ".ray/auth_token"),
)
_IN_A_PREFIX = ("pip.conf", ".condarc", "condarc", "condarc.d/*", "conda-meta/state")
_OF_THE_SYSTEM = (
    *(
        "/etc/pip.conf",
        "/etc/xdg/pip/pip.conf",
        "/etc/uv/uv.toml",
        "/etc/conda/.condarc",
        "/etc/conda/condarc",
    ),
    *("/etc/apt/auth.conf", "/etc/apt/auth.conf.d/*", "/etc/apt/apt.conf", "/etc/apt/apt.conf.d/*"),
    *(
        "/etc/apt/sources.list",
        "/etc/apt/sources.list.d/*",
        "/etc/environment",
        "/etc/profile.d/*",
        "/etc/wgetrc",
    ),
)
_FILE_VARIABLES = ("PIP_CONFIG_FILE", "UV_CONFIG_FILE", "CONDARC", "NETRC", "RAY_AUTH_TOKEN_PATH")

# A reference to a variable or a file is no credential, and neither is a switch.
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
    for number, command in enumerate(testbed.sandbox.history(testbed.image_id), 1):
        yield f"step {number} of the history", command
    homes = ["/root", "/home/*", variables.get("HOME", "/root")]
    prefixes = [*(env.prefix for env in image.envs), *filter(None, [image.conda_root])]
    patterns = [
        *(f"{home}/{name}" for home in homes for name in _IN_A_HOME),
        *(f"{prefix}/{name}" for prefix in prefixes for name in _IN_A_PREFIX),
        *_OF_THE_SYSTEM,
        *(variables[name] for name in _FILE_VARIABLES if name in variables),
    ]
    yield from testbed.pod.probe(
        "settings_files", "the settings cannot be read", user="0", patterns=patterns
    ).items()
