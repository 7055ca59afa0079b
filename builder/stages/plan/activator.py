"""The files that activate baked envs in an image that has no conda program."""

import shlex

from builder.model.layout import CONDA_PREFIX, MAIN_PREFIX
from builder.model.plan import Executable
from builder.stages.plan.step_files import script_text

# Ray runs this under dash as well as bash.
_FUNCTION = """\
conda() {
    case "${1-}" in
        activate | deactivate) __conda_script=$(%(program)s shell.posix "$@") && eval "$__conda_script" ;;
        *) %(program)s "$@" ;;
    esac
}
"""


def activator_files(root: str = CONDA_PREFIX, python: str = f"{MAIN_PREFIX}/bin/python") -> dict[str, bytes]:
    """By absolute path. They are where Ray and users' scripts look for conda's own."""
    program, function = f"{root}/bin/conda", f"{root}/etc/profile.d/conda.sh"
    return {
        program: Executable(f"#!{python} -IS\n{script_text('activator.py')}".encode()),
        f"{root}/condabin/conda": Executable(f'#!/bin/sh\nexec {program} "$@"\n'.encode()),
        f"{root}/bin/activate": f'. {function}\nconda activate "$@"\n'.encode(),
        function: (f"export CONDA_EXE={program}\n" + _FUNCTION % {"program": program}).encode(),
    }


def activating(prefix: str) -> str:
    """Shell code that activates a prefix, and needs none of those files."""
    words = [f"{prefix}/bin/python", "-ISBc", script_text("activator.py"), "shell.posix", "activate", prefix]
    return f'script=$({shlex.join(words)}) && eval "$script"'
