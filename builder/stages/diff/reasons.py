"""Which requirement brings a package into a lock."""

from collections import defaultdict
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from builder.model.definition import Definition, Located
from builder.model.dependency import Dependency
from builder.model.downloads import downloads_of
from builder.model.layout import MAIN
from builder.model.lock import CondaPackage, DebianPackage, Lock, LockedFile, Part, PartKind, PipPackage
from builder.model.sources import direct_debs

_DEBIAN_GROUPS = {"essential": "Debian itself", "system": "every image", "build": "compiling sdists"}


def why_locked(
    definition: Definition, lock: Lock, part: Part, pin: LockedFile
) -> tuple[list[str], list[str]]:
    """The requirements that bring a package in, and the packages between the nearest one and it."""
    if isinstance(pin, DebianPackage):
        return _debian_reasons(definition, lock, pin), []
    if part.kind is PartKind.DOWNLOAD:
        places = [each.to for each in downloads_of(definition, lock.platform) if each.source == pin.source]
        return [f"[[download]] to {to}" for to in places if to] or ["[[download]]"], []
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


def _debian_reasons(definition: Definition, lock: Lock, pin: DebianPackage) -> list[str]:
    debs = direct_debs(definition, lock.platform)

    def shown(entry: Located) -> str:
        # An address may hold a secret, so a .deb is shown by its file's name.
        return unquote(urlsplit(debs[entry].address).path).rpartition("/")[2] if entry in debs else entry.text

    users = {
        f"[[run]] {index + 1}": definition.apt_of_run(index) for index in range(len(definition.spec.run))
    }
    users |= {f"building {name}": build.apt for name, build in definition.builds.items()}
    if pin.group == "tool":
        needing = (user for user, apt in users.items() if pin in lock.debian.tools_for(e.text for e in apt))
        return list(needing) or ["a command or a build"]
    own = [
        shown(entry)
        for entry in definition.apt
        if (debs[entry].source == pin.source if entry in debs else entry.text.partition("=")[0] == pin.name)
    ]
    return own or (
        [_DEBIAN_GROUPS[pin.group]] if pin.group in _DEBIAN_GROUPS else [*map(shown, definition.apt)]
    )


def _requirements(definition: Definition, lock: Lock, env: str) -> dict[str, str]:
    """The text of each of the env's requirements, by package name."""
    request, torch = definition.envs.get(env), definition.spec.torch
    python = f"python={definition.spec.python or lock.python}"
    texts = [python, "pip", f"ray[{','.join(lock.ray.extras)}]"]
    texts += ["torch"] if torch and env == MAIN else []
    # Drop a requirement's URL, which may contain a login.
    texts += [
        each.text.partition("@")[0].strip() for each in ([*request.conda, *request.pip] if request else [])
    ]
    return {Dependency(text, "").name: text for text in reversed(texts)}
