"""One rule for clashes, held to both of its sources: the packages' files, and an env that has them."""

import hashlib
import json
from pathlib import Path

import pytest

from builder.model.clashes import find_clashes
from builder.model.lock import CondaPackage
from builder.stages.build.package_contents import CondaContents, WheelContents
from tests.indexes import sha256, tarball
from tests.samples import write_files
from tests.wheel_files import Env, wheel_of

SITE = "lib/python3.11/site-packages"
PKGUTIL = "# Copyright.\nfrom pkgutil import extend_path\n\n__path__ = extend_path(__path__, __name__)\n"
DECLARED = (
    "try:\n    __import__('pkg_resources').declare_namespace(__name__)\nexcept ImportError:\n    pass\n"
)
# The files and scripts of two packages, and the file that they clash on.
CASES = {
    "module": ({"a.py": "1"}, {"a.py": "2"}, "a.py"),
    "package": ({"b/__init__.py": "x = 1"}, {"b/__init__.py": "x = 2"}, "b/__init__.py"),
    "emptied": ({"c/__init__.py": "x = 1", "c/more.py": ""}, {"c/__init__.py": ""}, "c/__init__.py"),
    "hidden": ({"d.py": "x = 1"}, {"d/__init__.py": "x = 2"}, "d.py"),
    "library": ({"e/libe.so.1": "1"}, {"e/libe.so.1": "2"}, "e/libe.so.1"),
    "program": ({"scripts": "f = f1:main"}, {"scripts": "f = f2:main"}, "bin/f"),
    "identical": ({"g.py": "1"}, {"g.py": "1"}, None),
    "launcher": ({"scripts": "h = h:main"}, {"scripts": "h=h:main [extra]"}, None),
    "stray": (
        {"tests/__init__.py": "x", "docs/conf.py": "1"},
        {"tests/__init__.py": "", "docs/conf.py": ""},
        None,
    ),
    "readme": ({"README.md": "1", "i/data.json": "1"}, {"README.md": "2", "i/data.json": "2"}, None),
    "namespace": (
        {"j/__init__.py": PKGUTIL, "j/one/a.py": ""},
        {"j/__init__.py": DECLARED, "j/b.py": ""},
        None,
    ),
}


def wheel(case, side):
    files = dict(CASES[case][side])
    scripts = files.pop("scripts", "")
    return wheel_of(f"{case}-{side}", files, scripts=scripts)


def on_disk(package, path):
    content = Path(path).read_bytes()
    return content if hashlib.sha256(content).hexdigest() == package.files[path] else None


def of_files(contents):
    readers = {each.package: each.read for each in contents}
    return find_clashes("main", readers, lambda package, path: readers[package](path))


@pytest.fixture(scope="module", params=["before the build", "once installed"])
def clashes(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clashes")
    batches = [[wheel(case, side) for case in CASES] for side in (0, 1)]
    if request.param == "once installed":
        return find_clashes("main", Env(folder, *batches).contents().packages, on_disk)
    write_files(folder, dict(batches[0] + batches[1]))
    return of_files(WheelContents(path, "/opt/python", SITE) for path in folder.iterdir())


@pytest.mark.parametrize("case", CASES)
def test_only_different_code_in_one_place_is_a_clash(clashes, case):
    found = [clash for clash in clashes if clash.names[0].startswith(f"{case}-")]
    if path := CASES[case][2]:
        assert [clash.names for clash in found] == [(f"{case}-0", f"{case}-1")]
        assert found[0].paths[0].endswith(f"/{path}")
    else:
        assert found == []


def conda_file(folder, name, files, noarch=None):
    paths = [{"_path": path, "sha256": sha256(text.encode())} for path, text in files.items()]
    info = {
        "info/paths.json": json.dumps({"paths": paths}),
        "info/link.json": json.dumps({"noarch": noarch or {}}),
    }
    (path := folder / f"{name}-1-0.tar.bz2").write_bytes(tarball(info | files, "bz2"))
    locked = CondaPackage(name=name, version="1", source="forge", file=path.name, size=0, sha256="0" * 64)
    return CondaContents(path, locked, "/opt/python", SITE)


def test_conda_packages_clash_with_each_other_and_with_wheels(tmp_path):
    name, content = wheel_of("wheel", {"m.py": "2", "same.py": "1"}, scripts="tool = m:main")
    write_files(tmp_path, {name: content})
    noarch = {"type": "python", "entry_points": ["tool = m:main"]}
    found = of_files(
        [
            conda_file(tmp_path, "old", {"lib/libq.so.0": "1", "include/q.h": "1"}),
            conda_file(tmp_path, "new", {"lib/libq.so.0": "2", "include/q.h": "2"}),
            conda_file(tmp_path, "pure", {"site-packages/m.py": "1", "site-packages/same.py": "1"}, noarch),
            WheelContents(tmp_path / name, "/opt/python", SITE),
        ]
    )
    assert {clash.names: clash.paths for clash in found} == {
        ("new", "old"): ("/opt/python/lib/libq.so.0",),
        ("pure", "wheel"): (f"/opt/python/{SITE}/m.py",),
    }


@pytest.mark.parametrize("version", ["1.0", "0.9"], ids=["its own dist-info", "pip replaced it"])
def test_a_conda_package_does_not_clash_with_its_own_distribution(tmp_path, version):
    env = Env(tmp_path, [wheel_of("own", {"own.py": "as installed"})])
    site = next(env.prefix.glob("lib/*/site-packages")).relative_to(env.prefix)
    files = [f"{site}/own.py", f"{site}/own-{version}.dist-info/METADATA"]
    write_files(
        env.prefix, {"conda-meta/own.json": json.dumps({"name": "own", "version": version, "files": files})}
    )
    packages = env.contents().packages
    assert [package.kind for package in packages] == ["conda" if version == "1.0" else "pip"]
    assert find_clashes("main", packages, on_disk) == []
