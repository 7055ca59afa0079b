"""Import a pyproject.toml, uv.lock or pylock.toml. The versions pinned in a lock are kept."""

import re
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import parse_qs

from builder.errors import InputError
from builder.formats.pyproject import Workspaces, poetry_range
from builder.formats.python_project import read_folder
from builder.formats.requirements import can_hold, name_of
from builder.formats.toml_file import Toml, read_toml
from builder.model.definition import Located
from builder.stages.init.importers.draft import Draft

_OPTIONAL = "it is optional; add what the cluster needs of it"
_UNNEEDED = "only an extra or a group needs it"
_ABOUT_GROUPS = re.compile(r"""["']([\w.-]+)["'] +(not +)?in +(extras|dependency_groups)""")


def import_pyproject(draft: Draft, toml: Toml) -> None:
    tool, env = toml["tool"], draft.env()
    folder = read_folder(toml.path.absolute().parent, None, Workspaces(), toml)
    opted_out = False in (tool["uv"]["package"].value, tool["poetry"]["package-mode"].value)
    is_package = toml.path.name == "pyproject.toml" and not opted_out
    # maturin downloads its crates, and the build has no network.
    if is_package and folder.build.backend != "maturin" and folder.package(toml.origin).modules:
        env.add_line(Located(folder.path.as_uri(), toml["project"].origin))
    elif folder.computed_at:
        cause = "its dependencies are dynamic, so only a build could tell them"
        remedy = "List them under [project] dependencies, or name the project's folder under pip in a spec."
        raise InputError(cause, remedy, folder.computed_at)
    else:
        draft.note(f"took the dependencies of {folder.name}, and no code; [[copy]] or a wheel brings that")
        for dependency in folder.dependencies[""]:
            env.add_line(dependency)
    pythons = [toml["project"]["requires-python"], tool["poetry"]["dependencies"]["python"]]
    for python in filter(None, pythons):
        draft.pythons.append(Located(poetry_range(python), python.origin))
    for constraint in tool["uv"]["constraint-dependencies"].items():
        env.add_line(constraint.located, constraints=True)
    for override in tool["uv"]["override-dependencies"].items():
        draft.leave(override.located, "a spec cannot override what a package requires")
    optional = [toml["project"]["optional-dependencies"], toml["dependency-groups"]]
    for table in [*optional, tool["poetry"]["group"], tool["poetry"]["extras"]]:
        for name, value in table.table().items():
            draft.leave(Located(f"{table.keys[-1]}.{name}", value.origin), _OPTIONAL)
    _add_indexes(draft, tool)


def _add_indexes(draft: Draft, tool: Toml) -> None:
    """Import the uv and Poetry indexes, with the packages that are assigned to each."""
    sources = tool["uv"]["sources"].table()
    assigned = [(name, source["index"]) for name, each in sources.items() for source in each.one_or_many()]
    assigned += [(name, each["source"]) for name, each in tool["poetry"]["dependencies"].table().items()]
    for index in [*tool["uv"]["index"].items(), *tool["poetry"]["source"].items()]:
        names = [name for name, to in assigned if to and to.text == index["name"].text]
        exclusive = index["explicit"] or index["priority"].text == "explicit"
        if index["url"] and (names or not exclusive):
            _add_index(draft, index["url"], names if exclusive else [])
    for url in [*tool["uv"]["index-url"].one_or_many(), *tool["uv"]["extra-index-url"].items()]:
        _add_index(draft, url, [])


def _add_index(draft: Draft, url: Toml, packages: list[str]) -> None:
    if url.text not in draft.claims:
        draft.env().add_line(Located(f"--extra-index-url {url.text}", url.origin))
    draft.claims.setdefault(url.text, []).extend(packages)


def import_uv_lock(draft: Draft, lock: Toml) -> None:
    """Import the project's dependencies as requirements, and the lock's pins as constraints."""
    env, packages, beside = draft.env(), lock["package"].items(), lock.path.with_name("pyproject.toml")
    local = {package["name"].text: package for package in packages if _folder(package)}
    roots = [package for package in local.values() if _folder(package) == "."] or list(local.values())
    needed = _needed(roots, packages)
    if has_project := beside.is_file() and bool((pyproject := read_toml(beside, None))["project"]):
        import_pyproject(draft, pyproject)
    else:
        draft.note("there is no project beside the lock, so the spec has no code; [[copy]] brings it")
        draft.pythons += [lock["requires-python"].located] if lock["requires-python"] else []
        for name, package in local.items():
            for need in _dependencies(package, needed.get(name, set())):
                extras = ",".join(extra.text for extra in need["extra"].items())
                text = need["name"].text + (f"[{extras}]" if extras else "") + _condition(need["marker"])
                if need["name"].text not in local:
                    env.add_line(Located(text, need.origin))
    for package in packages:
        name, source, origin = package["name"].text, package["source"], package["name"].origin
        pin, condition = f"{name}=={package['version'].text}", _condition(package["resolution-markers"])
        if name not in needed:
            draft.leave(Located(pin, origin), _UNNEEDED)
        elif source["registry"]:
            env.add_line(Located(pin + condition, origin), constraints=True)
            _add_index(draft, source["registry"], [name])
        elif source["git"]:
            # The lock's commit takes the place of the project's branch.
            env.request.pip[:] = [e for e in env.request.pip if name_of(e) != name or e in env.inherited]
            address, _, commit = source["git"].text.partition("#")
            address, _, query = address.partition("?")
            place = f"git+{address}@{commit}" + _fragment("".join(parse_qs(query).get("subdirectory", [])))
            extras = ",".join(sorted(needed[name] - {""}))
            env.add_line(Located(f"{name}{f'[{extras}]' if extras else ''} @ {place}{condition}", origin))
        elif not has_project and name not in local:
            env.add_line(Located(f"{name} @ {source['url'].text or source['path'].text}{condition}", origin))


def _folder(package: Toml) -> str:
    return "".join(package["source"][key].text for key in ("editable", "virtual", "directory"))


def _dependencies(package: Toml, extras: Iterable[str]) -> list[Toml]:
    lists = (package["optional-dependencies"][e] if e else package["dependencies"] for e in sorted(extras))
    return [need for listed in lists for need in listed.items()]


def _needed(roots: list[Toml], packages: list[Toml]) -> dict[str, set[str]]:
    """Map each package reachable from the roots to its requested extras, which always include ""."""
    versions = defaultdict(list)
    for package in packages:
        versions[package["name"].text].append(package)
    needed: dict[str, set[str]] = {}
    waiting = [(root["name"].text, "") for root in roots]
    while waiting:
        name, extra = waiting.pop()
        if extra not in needed.setdefault(name, set()):
            needed[name].add(extra)
            for need in (need for package in versions[name] for need in _dependencies(package, [extra])):
                waiting += [(need["name"].text, e) for e in ["", *(e.text for e in need["extra"].items())]]
    return needed


def _condition(markers: Toml) -> str:
    texts = [marker.text for marker in markers.one_or_many()]
    return f" ; {' or '.join(texts)}" if texts else ""


def _fragment(subdirectory: str) -> str:
    return f"#subdirectory={subdirectory}" if subdirectory else ""


def import_pylock(draft: Draft, lock: Toml) -> None:
    """Import every pin as a requirement, since pylock.toml does not mark the direct dependencies."""
    if not lock["lock-version"].text.startswith("1."):
        raise InputError("only version 1 of pylock.toml is known", "Upgrade imagebuild.", lock.origin)
    draft.pythons += [lock["requires-python"].located] if lock["requires-python"] else []
    groups = {group.text for group in lock["default-groups"].items()}

    def as_constant(found: re.Match[str]) -> str:
        """Replace a test of extras or groups, which only a lock may use, with a constant marker."""
        chosen = found[3] == "dependency_groups" and found[1] in groups
        return f"os_name {'==' if chosen != bool(found[2]) else '!='} 'posix'"

    for package in lock["packages"].items():
        name, vcs, archive = package["name"], package["vcs"], package["archive"]
        if vcs:
            address = vcs["url"].text or (lock.path.absolute().parent / vcs["path"].text).as_uri()
            what = f" @ {vcs['type'].text}+{address}@{vcs['commit-id'].text}"
            what += _fragment(vcs["subdirectory"].text)
        elif place := archive["url"].text or archive["path"].text or package["directory"]["path"].text:
            what = f" @ {place}"
        else:
            what = f"=={package['version'].text}" if package["version"] else ""
        condition = _ABOUT_GROUPS.sub(as_constant, _condition(package["marker"]))
        hashed = f" --hash=sha256:{archive['hashes']['sha256'].text}" if archive["hashes"]["sha256"] else ""
        if "os_name != 'posix'" in condition and not can_hold(condition[3:], name.origin):
            draft.leave(Located(name.text + what, name.origin), _UNNEEDED)
            continue
        draft.env().add_line(Located(name.text + what + condition + hashed, name.origin))
        if package["index"]:
            _add_index(draft, package["index"], [name.text])
