"""Which requirement brings a package into a lock."""

from collections import defaultdict

from packaging.utils import canonicalize_name

from builder.model.definition import Definition
from builder.model.dependency import Dependency
from builder.model.layout import MAIN
from builder.model.lock import CondaPackage, DebianPackage, Lock, LockedFile, Part, PartKind, PipPackage

_DEBIAN_GROUPS = {"essential": "Debian itself", "system": "every image", "build": "compiling sdists"}


def why_locked(
    definition: Definition, lock: Lock, part: Part, pin: LockedFile
) -> tuple[list[str], list[str]]:
    """The requirements that bring a package in, and the packages between the nearest one and it."""
    if isinstance(pin, DebianPackage):
        asked = [each.text for each in definition.apt]
        own = [text for text in asked if text.partition("=")[0] == pin.name]
        return own or ([_DEBIAN_GROUPS[pin.group]] if pin.group in _DEBIAN_GROUPS else asked), []
    if part.sdist:
        return [f"building {part.sdist}"], []
    if (env := part.env) is None:
        known = {PartKind.CONDA_PROGRAM: "the conda program", PartKind.INSTALLER: "installing conda packages"}
        return [known.get(part.kind, "[base] image")], []
    packages: list[CondaPackage | PipPackage] = [*lock.all_envs[env].conda, *lock.all_envs[env].pip]
    users: dict[str, list[str]] = defaultdict(list)
    for package in packages:
        for need in package.needs:
            users[canonicalize_name(need)].append(canonicalize_name(package.name))
    roots = _requirements(definition, lock, env)
    paths: dict[str, list[str]] = {canonicalize_name(pin.name): []}
    for name in (queue := list(paths)):
        for user in users[name]:
            if user not in paths and not (name == "pip" and user == "python"):
                paths[user] = [name, *paths[name]]
                queue.append(user)
        if name in roots and not paths[name]:
            break
    # A package that nothing needs was requested directly, perhaps by an earlier spec.
    tops = [name for name in queue if name in roots or not users[name]]
    return [roots.get(name, name) for name in tops], paths[tops[0]][:-1] if tops else []


def _requirements(definition: Definition, lock: Lock, env: str) -> dict[str, str]:
    """The text of each of the env's requirements, by package name."""
    request, torch = definition.envs.get(env), definition.spec.torch
    texts = [f"python={definition.spec.python}", "pip", f"ray[{','.join(lock.ray.extras)}]"]
    texts += ["torch"] if torch and env == MAIN else []
    # Drop a requirement's URL, which may contain a login.
    texts += [
        each.text.partition("@")[0].strip() for each in ([*request.conda, *request.pip] if request else [])
    ]
    return {Dependency(text, "").name: text for text in reversed(texts)}
