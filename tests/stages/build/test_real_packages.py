"""Real packages, unpacked from their sdists, are installed as `pip install FOLDER` installs them."""

import json
import re
import tarfile
from io import BytesIO

import pytest

from builder.adapters import http
from builder.adapters.archive import Entry, Slice, arranged, tar_stream
from builder.adapters.engine import connect
from builder.adapters.sources.addresses import Sources
from builder.project import Project
from tests.stages.build.conftest import Copy

pytestmark = [pytest.mark.engine, pytest.mark.online, pytest.mark.slow]

# Each release, and one of the tools that must build it.
PACKAGES = {
    ("jmespath", "1.0.1"): "setuptools",  # setup.py, with a script
    ("pycodestyle", "2.12.1"): "setuptools",  # setup.cfg
    ("markdown", "3.7"): "setuptools",  # pyproject.toml, with a dynamic version and entry points
    ("markupsafe", "3.0.2"): "setuptools",  # a C extension
    ("tabulate", "0.9.0"): "setuptools-scm",
    ("mdurl", "0.1.2"): "flit-core",
    ("soupsieve", "2.6"): "hatchling",
    ("humanize", "4.11.0"): "hatch-vcs",
    ("tomlkit", "0.13.2"): "poetry-core",
    ("findpython", "0.6.2"): "pdm-backend",
    ("cachecontrol", "0.14.4"): "uv-build",
}
# What an installer writes about itself, and bytecode.
NOT_COMPARED = re.compile(r".*\.dist-info/(INSTALLER|REQUESTED|RECORD|direct_url\.json)|.*\.pyc")
# Each installer words its launchers differently, and pip compiles with other flags in another folder.
ONLY_NAME_AND_MODE = re.compile(r"bin/(pycodestyle|markdown_py|tabulate|findpython|doesitcache)|.*\.so")

LISTING = """
import hashlib, json, pathlib
root = pathlib.Path("/opt/python")
files = [path for path in root.rglob("*") if path.is_file() and path.suffix != ".pyc"]
state = lambda path: [oct(path.stat().st_mode), hashlib.sha256(path.read_bytes()).hexdigest()]
print(json.dumps({str(path.relative_to(root)): state(path) for path in files}))
"""


def unpack(name, version, folder):
    project = Project()
    files = Sources(project.settings, project.cache).pip_files("pypi", name)
    url = next(file.url for file in files if file.filename.endswith(f"-{version}.tar.gz"))
    with tarfile.open(fileobj=BytesIO(http.request("GET", url).content)) as sdist:
        sdist.extractall(folder, filter="data")
        return sdist.getnames()[0].split("/")[0]


def test_the_images_files_are_those_of_pip_install(serve_project, tmp_path):
    serve = Copy.of(serve_project, tmp_path / "project")
    folders = [unpack(*release, serve.root / "src") for release in PACKAGES]
    serve.rename("test-real-packages")
    # The compiler is for pip, which runs in this image below.
    serve.set(packages={"pip": [f"../src/{name}" for name in folders], "apt": ["gcc", "libc6-dev"]})
    serve.run("lock").ok()
    local = {folder.name: folder.build_requires for folder in serve.lock.main.local}
    assert all(tool in [pin.name for pin in local[name]] for (name, _), tool in PACKAGES.items())
    tag = serve.run("build", "--json").ok().json["images"][0]["tag"]
    tools = {pin.file: serve.cache.files.path(pin.sha256) for pins in local.values() for pin in pins}
    inputs = [Entry(f"tools/{name}", Slice.whole(path)) for name, path in tools.items()]
    for path in filter(lambda path: path.is_file(), (serve.root / "src").rglob("*")):
        inputs.append(
            Entry(str(path.relative_to(serve.root)), Slice.whole(path), path.stat().st_mode & 0o755)
        )
    try:
        with connect().container(tag, ["sleep", "900"]) as container:

            def run(command):
                done = container.run(["bash", "-c", f"umask 022 && {command}"], user="root")
                assert done.code == 0, done.tail(30)
                return done.stdout

            def listing():
                found = json.loads(container.run(["python", "-c", LISTING]).stdout)
                return {
                    path: state[:1] if ONLY_NAME_AND_MODE.fullmatch(path) else state
                    for path, state in found.items()
                    if not NOT_COMPARED.fullmatch(path)
                }

            run("python -c 'import markupsafe._speedups' && pycodestyle --version && jp.py --help")
            ours = listing()
            run(f"pip uninstall --yes {' '.join(local)}")
            without = listing()
            container.upload("/tmp", tar_stream(arranged(inputs)))
            run("python -m pip install --no-deps --no-compile --no-index --find-links /tmp/tools /tmp/src/*")
            pips = listing()
    finally:
        connect().remove_image(tag)
    # A file that our RECORD lacked would outlive the uninstall, and then be on both sides.
    assert [path for path in without if re.search(f"site-packages/({'|'.join(local)})\\b", path, re.I)] == []
    assert len(ours.keys() - without.keys()) > 200
    assert {path for path in ours.keys() | pips.keys() if ours.get(path) != pips.get(path)} == set()
    print(f"{len(ours.keys() - without.keys())} files of {len(local)} packages are equal")
