"""An env's pins as a requirements file, for laptops and scanners."""

import re

from builder.model.layout import MAIN
from builder.model.lock import LockedEnv
from builder.model.sources import PYPI, is_direct
from builder.stages.lock.pip.releases import Releases


def requirements_name(env: str) -> str:
    return "requirements.txt" if env == MAIN else f"requirements-{env}.txt"


def requirements_text(env: LockedEnv, releases: Releases) -> str:
    """The text of the file. Each pin lists its hashes for the image's Python on every platform."""
    versions, from_pip = env.versions(), {pin.name: pin for pin in env.pip}
    releases.load(name for name in versions if name not in from_pip or from_pip[name].source == PYPI)
    lines = [f"# Written by imagebuild lock, for Python {releases.python}. To change a pin, edit the spec."]
    for name, version in sorted(versions.items()):
        pin, owner = from_pip.get(name), "the base image" if name in env.from_base else "conda"
        if pin and is_direct(pin.source):
            # Given only the name, pip might install an unrelated package from an index.
            lines.append(f"# {name}=={version} comes from the address in the spec, with SHA-256 {pin.sha256}")
            continue
        files = releases.files(name, version, pin.source if pin else None)
        hashes = {file.sha256 for file in files if file.sha256 and releases.suits_python(file.filename)}
        if not (hashes := hashes | ({pin.sha256} if pin else set())):
            # pip refuses the whole file over one pin without a hash.
            lines.append(f"# {name}=={version} comes from {owner}, and is not on the pip index")
            continue
        lines.append(
            " \\\n    ".join([f"{name}=={version}", *(f"--hash=sha256:{h}" for h in sorted(hashes))])
        )
        if not pin or pin.source != PYPI:
            lines.append(f"    # in the image, from {pin.source if pin else owner}")
    return "\n".join(lines) + "\n"


def agrees(text: str, env: LockedEnv) -> bool:
    pins = dict(re.findall(r"(?m)^(?:# )?([\w.-]+)==(\S+)", text))
    return pins == env.versions() and {pin.sha256 for pin in env.pip} <= set(re.findall("[0-9a-f]{64}", text))
