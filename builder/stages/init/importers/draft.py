"""What an importer has gathered so far, and what it could not translate."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from builder.adapters.process import redact
from builder.errors import InputError, Origin
from builder.formats.pip_locations import is_conda_build
from builder.formats.requirements import PipReader
from builder.model.definition import EnvRequest, Located
from builder.model.layout import MAIN
from builder.model.platform import Platform
from builder.model.spec_values import SAFE_NAME, VARIABLE_NAME

_SECRET = r"\w*(?:token|passw(?:or)?d|secret|credential|_key|apikey)(?![a-z])[\w-]*"
_SECRET_VALUE = re.compile(rf"""(\b{_SECRET}["']?[=: ] *)("[^"]*"|'[^']*'|\S+)""", re.IGNORECASE)
_OTHER_SECRETS = re.compile(r"(bearer |basic |curl .*?(?:-u|--user) *|\?(?=\S*=))[^\s\"']+", re.IGNORECASE)
_RESERVED = {"PATH": "the image sets PATH itself"} | dict.fromkeys(
    ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
    "if the cluster needs a proxy, set proxy and no-proxy in [runtime], which keeps Ray's traffic off it",
)


def is_secret(variable: str) -> bool:
    return bool(re.fullmatch(_SECRET, variable, re.IGNORECASE))


def without_secrets(text: str) -> str:
    """Mask anything that looks like a password, because the spec's comments get committed."""
    return _SECRET_VALUE.sub(r"\1***", _OTHER_SECRETS.sub(r"\1***", redact(text)))


@dataclass(frozen=True)
class Remark:
    origin: Origin
    text: str
    """The original text at that location."""
    reason: str


@dataclass
class Draft:
    file: Path
    root: Path
    """The project's folder."""
    envs: dict[str, "EnvDraft"] = field(default_factory=dict)
    pythons: list[Located] = field(default_factory=list)
    """The requested Python versions, as pip specifiers."""
    rays: list[Located] = field(default_factory=list)
    """Requirements on Ray that are in no env's list, such as a `rayVersion`."""
    apt: list[str] = field(default_factory=list)
    channels: list[Located] = field(default_factory=list)
    claims: dict[str, list[str]] = field(default_factory=dict)
    """For each index URL, the packages that must come from it."""
    platforms: set[Platform] = field(default_factory=set)
    variables: dict[str, str] = field(default_factory=dict)
    workdir: str | None = None
    python_path: list[str] = field(default_factory=list)
    copies: list[tuple[Path, str]] = field(default_factory=list)
    left_out: list[Remark] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    edits: list[Remark] = field(default_factory=list)
    """The changes that the imported file needs in order to use the image."""

    def env(self, name: str = MAIN) -> "EnvDraft":
        """Get or create an env. conda's base env, and names that a spec forbids, map to the main env."""
        if name in ("base", "root") or not SAFE_NAME.fullmatch(name):
            name = MAIN
        if name not in self.envs:
            self.envs[name] = EnvDraft(self)
        return self.envs[name]

    def leave(self, line: Located, reason: str) -> None:
        self.left_out.append(Remark(line.origin, without_secrets(line.text.strip()), redact(reason)))

    def note(self, text: str, origin: Origin | None = None) -> None:
        self.notes.append(redact(f"{origin}: {text}" if origin else text))

    def edit(self, line: Located, change: str) -> None:
        self.edits.append(Remark(line.origin, without_secrets(line.text.strip()), without_secrets(change)))

    def set_variable(self, name: str, value: Located) -> bool:
        """Add an environment variable to the spec, and return whether it was accepted."""
        if is_secret(name) or redact(value.text) != value.text:
            reason = "it looks like a secret, which anyone with the image could read; set it at run time"
            self.leave(Located(f"{name}=***", value.origin), reason)
            return False
        folders = [part for part in value.text.split(":") if part not in ("", "$PYTHONPATH", "${PYTHONPATH}")]
        if name == "PYTHONPATH" and all(re.fullmatch(r"(/[\w-][\w.-]*)+/?", folder) for folder in folders):
            self.python_path += folders
        elif name.upper() in _RESERVED or re.search(r"[$`]", value.text) or not VARIABLE_NAME.fullmatch(name):
            reason = _RESERVED.get(name.upper(), "only a shell can work this out")
            self.leave(Located(f"{name}={value.text}", value.origin), reason)
            return False
        else:
            self.variables[name] = value.text
        return True


class EnvDraft(PipReader):
    """A reader that records an invalid line as left out and continues, instead of raising."""

    def __init__(self, draft: Draft) -> None:
        super().__init__(EnvRequest(), draft.root)
        self._draft = draft

    def refuse(self, line: Located, error: InputError) -> None:
        if is_conda_build(line.text):
            name = line.text.partition("@")[0].strip()
            self._draft.leave(line, f"pip freeze wrote conda's build folder, so {name} has no version here")
            self.add_line(Located(name, line.origin))
        else:
            place = f"{error.origin}: " if error.origin not in (None, line.origin) else ""
            self._draft.leave(line, f"{place}{error.cause}. {error.remedy}")

    def ignore(self, line: Located, reason: str) -> None:
        self._draft.leave(line, reason)

    def skip(self, line: Located) -> None:
        self._draft.leave(line, "it is not for Linux")
