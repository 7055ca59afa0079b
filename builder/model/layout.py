"""Where things are inside an image."""

CONDA_PREFIX = "/opt/conda"
MAIN_PREFIX = "/opt/python"
HOME = "/home/ray"
# The ids of Ray's official images, which existing manifests and volumes expect.
UID, GID = 1000, 100
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
LOCK_PATH = "/etc/imagebuild/lock.json"
CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"

# The name of the main environment. A baked env may not use it.
MAIN = "main"

# Every file's mtime: 1980-01-01. Ray zips a `working_dir`, and zip cannot store an earlier date.
EPOCH = 315532800


def prefix_of(env: str) -> str:
    return MAIN_PREFIX if env == MAIN else f"{CONDA_PREFIX}/envs/{env}"


def site_packages(python: str) -> str:
    """Return the path of site-packages, relative to a prefix."""
    return f"lib/python{'.'.join(python.split('.')[:2])}/site-packages"
