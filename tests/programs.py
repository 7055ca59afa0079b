"""Programs that Debian lacks, from conda-forge."""

import shutil

from tests.servers import output_of


def conda_program(name, folder):
    """The one on PATH, or else one that is installed below `folder`."""
    if found := shutil.which(name):
        return found
    output_of(
        "micromamba", "create", "--yes", "--quiet", "--prefix", folder / name, "-c", "conda-forge", name
    )
    return str(folder / name / "bin" / name)
