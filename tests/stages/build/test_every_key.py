"""One spec with every key that keeps an image hermetic, from its lock to its bundle."""

import shutil
import subprocess
from contextlib import ExitStack

import pytest
from pydantic import BaseModel

from builder.adapters.cache import Cache
from builder.adapters.engine import connect
from builder.project import Project
from tests.apt_repositories import ARCH, Key, Repository, deb
from tests.downloading import StandInHub, commit, sha256, tar_of
from tests.indexes import Files, Index, sdist, wheel
from tests.servers import running_registry, self_signed
from tests.stages.build import surroundings
from tests.stages.build.conftest import PLATFORM, Copy, digests, rebuilt
from tests.stages.build.test_dockerfile import assert_plain_build_matches
from tests.stages.build.test_sources_from import assert_the_registry_alone_gives
from tests.stages.lock.downloads.test_image import push
from tests.stages.render.test_dockerfile import assert_hadolint_passes

pytestmark = [pytest.mark.engine, pytest.mark.online, pytest.mark.slow]

HEAD = """
python = "3.11"
platforms = ["{platform}"]
default = false
ray = {{ wheel = "../vendor/{ray}" }}
"""

SPEC = """
extends = "../common.toml"
same-as = "test-head"
default = true
base = {{ debian = "bookworm" }}
ray = {{ extras = ["default"], allow = [], dependencies = "newest" }}
checks = {{ ignore = ["imports:tkinter"] }}

[packages]
pip = ["native", "needy", "numpy", "early"]
pip-files = ["more.txt"]
constraints = ["early<9"]
conda = ["zstd"]
overrides = ["old==2"]
exclude = ["unwanted"]
no-deps = ["greedy"]
pre = ["early"]
apt = ["../vendor/plugin.deb"]

[envs.other]
file = "other.yml"
pip = ["needy"]
overrides = ["old==2"]
exclude = ["unwanted"]

[sdists.native]
isolated = false
requires = ["setuptools"]
apt = ["libbz2-dev"]
conda = ["m4"]
env = {{ GREETING = "it's $HOME" }}
config-settings = {{ "--build-option" = "--build-number=7" }}

[sources]
pip = [
    {{ name = "wheels", url = "../vendor/wheels", flat = true }},
    {{ name = "team", url = "{index}", packages = ["early"] }},
]
conda = ["conda-forge"]
apt = [{{ name = "acme", url = "{apt}", suite = "stable", components = ["main"], key = "acme.asc" }}]

[runtime]
env = {{ PATH = "/opt/tool/bin:$PATH" }}
workdir = "/srv/work"
python-path = ["/home/ray/app"]
pip-index = "https://index.example.com/simple"
pip-trusted-hosts = ["index.example.com"]
proxy = "http://proxy.example.com:3128"
no-proxy = [".example.com"]
ca-certificates = ["certificate.pem"]
entrypoint = ["env", "--"]
cmd = ["tool", "it's $HOME"]
user = "ray"
labels = {{ "com.example.team" = "it's \\"$HOME\\"" }}

[[download]]
url = "{site}/tool-{{arch}}.tar.gz"
sha256 = {{ {arch} = "{sha256}" }}
to = "/opt/tool"
unpack = true
strip = 1

[[download]]
url = "{site}/single"
to = "/usr/local/bin/"
executable = true

[[download]]
git = "{git}"
rev = "main"
to = "/opt/source"

[[download]]
hf = "team/tiny"
files = ["*.json", "*.bin"]

[[download]]
image = "{image}"
path = "/bin/cli"
to = "/usr/local/bin/cli"

[[copy]]
from = "../app"
to = "/home/ray/app"
mode = "750"

[[run]]
command = "cc $CFLAGS /opt/source/hello.c -o /usr/local/bin/hello"
apt = ["gcc", "libc6-dev"]
env = {{ CFLAGS = "-O2" }}
network = false

[[run]]
command = "id -un > ~/who"
user = "ray"
"""

SETUP = """
import os, subprocess, numpy, setuptools
said = subprocess.check_output(["m4"], input=os.environ["GREETING"].split()[-1].encode()).decode()
macros = [("SAID", f'"{said}"')]
extension = setuptools.Extension("native", ["native.c"], [numpy.get_include()], macros)
setuptools.setup(name="native", version="1.0", ext_modules=[extension])
"""

SOURCE = """
#include <Python.h>
#include <bzlib.h>
#include <numpy/numpyconfig.h>
static PyModuleDef about = {PyModuleDef_HEAD_INIT, "native", SAID};
PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&about); }
"""


@pytest.fixture(scope="module")
def project(serve_project, serve_image, tmp_path_factory):
    """It is locked, and its servers are running."""
    folder = tmp_path_factory.mktemp("every-key")
    copy = Copy(folder / "project", "test-every-key", Project().cache)
    ray = next(
        each
        for each in Project(serve_project).read_lock("ray-serve", PLATFORM).main.pip
        if each.name == "ray"
    )
    pkg_info = "Metadata-Version: 2.2\nName: native\nVersion: 1.0\n"
    wheels = [
        sdist("native", "1.0", {"setup.py": SETUP, "native.c": SOURCE, "PKG-INFO": pkg_info}),
        wheel("needy", "1", "old<2", "unwanted"),
        wheel("greedy", "1", "absent"),
        *(wheel(name, version) for name, version in [("old", "1"), ("old", "2"), ("listed", "1")]),
    ]
    copy.write(
        {
            "common.toml": f'platforms = ["{PLATFORM}"]\n',
            "images/more.txt": "listed\n",
            "images/other.yml": "dependencies: [zstd]\n",
            "images/test-head.toml": HEAD.format(platform=PLATFORM, ray=ray.file),
            "app/greeting.py": "TEXT = 'hello'\n",
            **{f"vendor/wheels/{name}": content for name, content in wheels},
            f"vendor/{ray.file}": copy.cache.files.path(ray.sha256).read_bytes(),
            "vendor/plugin.deb": deb("plugin", depends="vendored").content,
        }
    )
    self_signed(copy.root / "images")
    commit(folder / "source", {"hello.c": 'int puts(const char *); int main() { puts("hello"); }'})
    with ExitStack() as stack:
        site, index = stack.enter_context(Files()), stack.enter_context(Index())
        vendor, hub = stack.enter_context(Repository(Key(folder))), stack.enter_context(StandInHub(site))
        registry = stack.enter_context(running_registry(folder / "registry"))
        archive = tar_of({"tool-1/bin/tool": b'#!/bin/sh\necho "tool: $1"\n'}, "w:gz")
        site.files |= {f"/tool-{ARCH}.tar.gz": archive, "/single": b"#!/bin/sh\necho single\n"}
        for version in ("1", "2rc1"):
            index.add("early", version)
        vendor.add(deb("vendored", files={"usr/bin/vendored": "#!/bin/sh\necho vendored\n"}))
        spec = SPEC.format(
            index=index.simple,
            apt=vendor.url,
            site=site.url,
            arch=ARCH,
            sha256=sha256(archive),
            git=(folder / "source").as_uri(),
            image=push(f"{registry}/tools/cli:1", {"bin/cli": b"#!/bin/sh\necho cli\n"}),
        )
        copy.write({"images/acme.asc": vendor.key.armoured, "images/test-every-key.toml": spec})
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("IMAGEBUILD_HF_MIRROR", hub.url)
        copy.run("lock", "--all").ok()
        yield copy


@pytest.fixture(scope="module")
def image(project):
    project.cache = Cache(project.root.with_name("first-cache"))
    built = project.run("build", "--hermetic", "--locked", "--json").ok().json["images"][0]
    yield built
    connect().remove_image(built["tag"])


def unset_keys(tables):
    """The keys that none of these tables of one kind sets."""
    for name in type(tables[0]).model_fields:
        values = [getattr(table, name) for table in tables if name in table.model_fields_set]
        if not values:
            yield name
        values = [list(value.values()) if isinstance(value, dict) else value for value in values]
        values = [each for value in values for each in (value if isinstance(value, list) else [value])]
        if inner := [each for each in values if isinstance(each, BaseModel)]:
            yield from (f"{name}.{key}" for key in unset_keys(inner))


def test_the_spec_has_every_key_but_those_that_other_tests_build(project):
    specs = [Project(project.root).definition(name).spec for name in (project.name, "test-head")]
    assert {key for key in unset_keys(specs) if not key.startswith("envs.")} - {"extends"} == {
        "as_of",
        "base.image",
        "leave_out",
        "ray.version",
        "sources.conda.url",
        "torch",
    }
    assert "127.0.0.1" not in project.lock.to_json()
    assert str(project.root.parent) not in project.lock.to_json()


def test_the_image_has_what_each_key_asks_for(project, image):
    script = """
        single; cli; hello; vendored; cat ~/who $HF_HUB_CACHE/*tiny/snapshots/*/weights.bin; echo
        python -c 'import native, greeting; print(native.__doc__, greeting.TEXT)'
        pip list --format=freeze | grep -E '^(early|old|unwanted|greedy|absent|listed)='
        stat -c '%a %U' ~/app ~/app/greeting.py
        command -v cc m4 || ls /usr/include/bzlib.h 2> /dev/null || echo no tools
    """
    with connect().container(image["tag"], ["sleep", "60"]) as container:
        said = container.run(["bash", "-c", script]).stdout
    assert said.splitlines() == [
        *["single", "cli", "hello", "vendored", "ray", "weights", "$HOME hello"],
        *["early==2rc1", "greedy==1", "listed==1", "old==2", "750 ray", "750 ray", "no tools"],
    ]
    by_default = ["docker", "run", "--rm", "--network=none", image["tag"]]
    assert subprocess.check_output(by_default, text=True) == "tool: it's $HOME\n"
    assert image["hermetic"]
    assert connect().inspect(image["tag"])["Config"]["Labels"]["com.example.team"] == 'it\'s "$HOME"'


def test_the_checks_know_what_was_overruled(project, image):
    names = ("shell", "requirements", "imports", "clashes", "secrets", "conda")
    project.run("verify", *(f"--check={name}" for name in names)).ok()


def test_the_head_shares_its_lowest_layers(project, image):
    head = digests(project.build("test-head"))
    shared = {name for name, digest in digests(image).items() if head.get(name) == digest}
    assert shared >= {"system", "conda"}


def test_another_empty_cache_gives_the_same_digest(project, image, tmp_path):
    elsewhere = Copy(
        shutil.copytree(project.root, tmp_path / "else where"), project.name, Cache(tmp_path / "c")
    )
    again = elsewhere.build("--locked", wrapper=surroundings.umask("077"))
    assert rebuilt(again) == list(digests(again))
    assert (digests(again), again["digest"]) == (digests(image), image["digest"])


def test_a_bundle_gives_the_same_digest_with_no_network(project, image, tmp_path):
    project.run("bundle", "export", project.name, "-o", tmp_path / "bundle.tar").ok()
    (tmp_path / "there").mkdir()
    there, offline = Copy(tmp_path / "there", project.name, Cache(tmp_path / "c")), surroundings.no_network()
    there.run("bundle", "import", tmp_path / "bundle.tar", wrapper=offline).ok()
    again = there.build(project.name, "--offline", "--locked", wrapper=offline)
    assert rebuilt(again) == list(digests(again))
    assert (digests(again), again["digest"]) == (digests(image), image["digest"])


def test_the_stored_sources_alone_give_the_same_digest(project, image, tmp_path):
    repository = project.root.with_name("source")
    hidden = repository.rename(tmp_path / "hidden")
    try:
        assert_the_registry_alone_gives(project, image, tmp_path)
    finally:
        hidden.rename(repository)


def test_the_dockerfile_gives_the_same_files(project, image):
    project.run("fetch").ok()
    assert_hadolint_passes(project.context / "Dockerfile")
    assert_plain_build_matches("docker", project.context, image["tag"])


def test_the_sbom_and_diff_know_each_kind_and_an_upgrade_moves_no_download(project, tmp_path):
    copy = Copy(shutil.copytree(project.root, tmp_path / "project"), project.name, project.cache)
    names = {"tiny", "source", "cli", "single", "plugin", "vendored", "native", "greedy"}
    listed = copy.run("sbom", copy.name).ok().json["components"]
    assert names <= {component["name"] for component in listed}

    commit(copy.root, {})
    copy.run("lock", copy.name, "--upgrade").ok()
    assert copy.lock.downloads == project.lock.downloads
    copy.set(download=[], sdists={}, packages={}, run=[])
    copy.run("lock", copy.name).ok()
    said = copy.run("diff", copy.name).stdout
    assert [name for name in sorted(names) if name not in said] == []
