"""What activating the main env does to the variables. `build` and `verify` both ask the image's conda."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from builder.model.layout import CONDA_PREFIX, MAIN_PREFIX
from builder.model.spec_values import VARIABLE_NAME

FILES = ("etc/conda/activate.d/*.sh", "etc/conda/env_vars.d/*")
"""What conda reads in a prefix when it activates it."""

WITH_CONDA = f". {CONDA_PREFIX}/etc/profile.d/conda.sh && conda activate {MAIN_PREFIX}"
# With conda's own variables set, Ray and conda would take the main env for a named env that is active.
_OF_CONDA_AND_BASH = re.compile(
    r"_?CONDA_(PREFIX|SHLVL|DEFAULT_ENV|PROMPT_MODIFIER|EXE|PYTHON_EXE|ROOT)|_CE_\w+|__CONDA_\w+"
    r"|_|PS1|PWD|OLDPWD|SHLVL|BASH_FUNC_.*"
)
_BACKUP = re.compile(r"_CONDA_SET_|CONDA_BACKUP|^_IMAGEBUILD_OLD_")
_LIKELY_BACKUP = re.compile(r"^_*(CONDA_)?(OLD|BACKUP)_|_(BACKUP|OLD|PREV)$")


@dataclass(frozen=True)
class Activation:
    variables: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """The variables that an image cannot hold, each with the reason."""
    finished: bool = True
    """False if conda failed, or a script ended the shell."""


def command(start: Mapping[str, str], activating: str = WITH_CONDA) -> list[str]:
    """A command for the image, which prints the variables that activation makes of `start`."""
    script = f"{{ {activating}; }} >&2 </dev/null && /usr/bin/env -0"
    return ["/usr/bin/env", "-i", *map("=".join, sorted(start.items())), "/bin/bash", "-c", script]


def read_activation(start: Mapping[str, str], *outputs: bytes) -> Activation:
    """Interpret the output of `command`. Several runs of it show which values do not stay the same."""
    if not all(outputs):
        return Activation(finished=False)
    first, *others = map(read_variables, outputs)
    variables, left_out = {}, {name: "they unset it" for name in start if name not in first}
    for name, value in sorted(first.items()):
        if _is_noise(name, first) or _tidied(name, value) == _tidied(name, start.get(name)):
            continue
        if any(other.get(name) != value for other in others):
            left_out[name] = "its value is different each time"
        elif not VARIABLE_NAME.fullmatch(name) or re.search("[\udc80-\udcff]", value):
            left_out[name] = "its name or value is not plain text"
        else:
            variables[name] = _tidied(name, value) or ""
    return Activation(variables, {name: why for name, why in left_out.items() if not _is_noise(name, first)})


def read_variables(output: bytes) -> dict[str, str]:
    """Parse the output of `env -0`."""
    entries = (entry.partition("=") for entry in output.decode(errors="surrogateescape").split("\0"))
    return {name: value for name, equals, value in entries if equals}


def _is_noise(name: str, variables: Mapping[str, str]) -> bool:
    original = _LIKELY_BACKUP.sub("", name)
    is_backup = _BACKUP.search(name) or (original != name and original in variables)
    return bool(is_backup or _OF_CONDA_AND_BASH.fullmatch(name))


def _tidied(name: str, value: str | None) -> str | None:
    """Drop a search path's repeats, and its empty entries, which stand for the working directory."""
    if value is None or not name.endswith("PATH") or name in ("MANPATH", "INFOPATH"):
        return value
    return ":".join(dict.fromkeys(filter(None, value.split(":"))))
