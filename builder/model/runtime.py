"""The variables and settings files that a running cluster gets."""

from builder.model.layout import CONDA_PREFIX, HOME, MAIN_PREFIX
from builder.model.spec import Runtime

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def environment(runtime: Runtime) -> dict[str, str]:
    """The image's ENV. The spec's own variables win."""
    return {
        "PATH": f"{MAIN_PREFIX}/bin:{CONDA_PREFIX}/condabin:{_SYSTEM_PATH}",
        "HOME": HOME,
        "LANG": "C.UTF-8",
        # Without it, Ray 2.44 tests a conda env with `source activate` under dash, and refuses it.
        "RAY_CONDA_HOME": CONDA_PREFIX,
    } | runtime.env


def settings_files(runtime: Runtime) -> dict[str, str]:
    """Text files for the image, by absolute path."""
    return {}
