"""What a spec's `leave-out` can name, and what an image without conda can no longer run."""

from collections.abc import Sequence
from enum import StrEnum

from builder.model.layout import CONDA_PREFIX
from builder.model.paths import is_within


class LeftOut(StrEnum):
    CONDA = "conda"
    RAY_JAVA = "ray-java"
    DEBUG_SYMBOLS = "debug-symbols"


_CONDA = ("conda", f"{CONDA_PREFIX}/bin/conda", f"{CONDA_PREFIX}/condabin/conda")
# What the activator does in conda's place.
_COMMANDS = ("activate", "deactivate", "run", "info", "shell.bash", "shell.posix", "--help", "-h")
_FILES = (f"{CONDA_PREFIX}/bin/activate", f"{CONDA_PREFIX}/etc/profile.d/conda.sh")


def needs_more_than(words: Sequence[str], *, has_activator: bool) -> bool:
    """Whether a command needs more of conda than an image that leaves it out still has."""
    match words:
        case [program, *rest] if program in _CONDA:
            return not has_activator or bool(
                rest and rest[0] not in _COMMANDS and rest[:2] != ["env", "list"]
            )
        case ["source" | ".", "activate", *_]:
            return not has_activator
        case ["source" | ".", path, *_] | [path, *_] if is_within(path, CONDA_PREFIX):
            return not has_activator or not (path in _FILES or is_within(path, f"{CONDA_PREFIX}/envs"))
    return False
