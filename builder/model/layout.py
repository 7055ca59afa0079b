"""Where things are inside an image."""

CONDA_PREFIX = "/opt/conda"
MAIN_PREFIX = "/opt/python"
HOME = "/home/ray"
# The ids of Ray's official images, which existing manifests and volumes expect.
UID, GID = 1000, 100
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
LOCK_PATH = "/etc/imagebuild/lock.json"
CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"

# The main environment's name among the baked ones; no baked env may take it.
MAIN = "main"

# The time of every file: 1980-01-01, the earliest that a zip file, and so a `working_dir`, can hold.
EPOCH = 315532800


def prefix_of(env: str) -> str:
    return MAIN_PREFIX if env == MAIN else f"{CONDA_PREFIX}/envs/{env}"


def site_packages(python: str) -> str:
    """Relative to a prefix."""
    return f"lib/python{'.'.join(python.split('.')[:2])}/site-packages"
