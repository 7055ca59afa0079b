"""`python = "base"` on an image laid out as NVIDIA's are: the system's Python, with pip's packages on top."""

import io
import re
from zipfile import ZipFile

import pytest

from builder.adapters.engine import connect
from builder.project import Project
from tests.base_images import push_image
from tests.indexes import wheel
from tests.servers import running_registry
from tests.stages.build.conftest import PLATFORM, Copy, digests
from tests.stages.build.test_dockerfile import assert_plain_build_matches
from tests.stages.verify.test_credentials import KEY
from tests.wheel_files import wheel_of

pytestmark = [pytest.mark.engine, pytest.mark.online]

SITE = "usr/local/lib/python3.11/dist-packages"
NUMPY = "1.26.4"


def installed(content):
    with ZipFile(io.BytesIO(content)) as archive:
        return {f"{SITE}/{name}": archive.read(name) for name in archive.namelist() if name[-1] != "/"}


@pytest.fixture(scope="module")
def base(serve_project, serve_image, tmp_path_factory):
    """It has Debian's PyYAML, an old numpy and six, and a vendor's package that limits two others."""
    donor = Copy.of(serve_project, tmp_path_factory.mktemp("donor"))
    donor.set(packages={"apt": ["python3", "python3-yaml"], "pip": [f"numpy=={NUMPY}", "six==1.15.0"]})
    donor.run("lock").ok()
    layers = [layer for layer in donor.build()["layers"] if layer["name"] in ("system", "apt")]
    files = installed(wheel_of("vendor", {"vendor.py": ""}, ["numpy<2", "humanize<4"])[1])
    for package in (package for package in donor.lock.main.pip if package.name in ("numpy", "six")):
        files |= installed(donor.cache.files.path(package.sha256).read_bytes())
    with running_registry(tmp_path_factory.mktemp("registry")) as registry:

        def push(tag, more, path="/usr/local/bin"):
            settings = {"Env": [f"PATH={path}:/usr/sbin:/usr/bin"]}
            return {"image": push_image(f"{registry}/python:{tag}", layers, settings, files | more)[0]}

        yield push


@pytest.fixture
def project(base, tmp_path):
    copy = Copy(tmp_path, "test-base-python", Project().cache)
    copy.write({"images/test-base-python.toml": f'python = "base"\nplatforms = ["{PLATFORM}"]\n'})
    copy.set(base=base("plain", {}), ray={"version": ">=2.50"})
    return copy


def said(image, code):
    with connect().container(image["tag"], ["sleep", "60"]) as container:
        return container.run(["bash", "-lc", 'python -c "$0"', code]).stdout.split()


@pytest.mark.slow
def test_the_bases_python_and_numpy_stay_and_the_image_verifies(project):
    project.set(packages={"pip": ["numpy", "pandas", "humanize", "func_timeout==4.3.5", "six>=1.16"]})
    project.run("lock").ok()
    image = project.run("build", "--json").ok().json["images"][0]
    try:
        code = "import sys, numpy, yaml; print(sys.base_prefix, numpy.__version__, yaml.__file__)"
        assert said(image, code) == ["/usr", NUMPY, "/usr/lib/python3/dist-packages/yaml/__init__.py"]
        assert said(image, f"import glob; print(len(glob.glob('/{SITE}/six-*')))") == ["1"]
        project.run("verify").ok()
        assert digests(project.build("--no-cache")) == digests(image)
        project.run("fetch").ok()
        assert_plain_build_matches("docker", project.context, image["tag"])
    finally:
        connect().remove_image(image["tag"])


@pytest.mark.slow
def test_the_check_fails_if_a_command_replaces_a_package_of_the_base(project):
    project.set(run=[{"command": f"sed -i 's/^Version: .*/Version: 9/' /{SITE}/six-*/METADATA"}])
    project.run("lock").ok()
    tag = project.run("build", "--json").ok().json["images"][0]["tag"]
    try:
        done = project.run("verify", "--check=requirements")
    finally:
        connect().remove_image(tag)
    assert (done.code, "six" in done.stdout) == (1, True), done.stdout


def test_the_bases_packages_count_and_go_only_when_the_spec_says_so(project):
    name, content = wheel("modern", "1", "numpy>=2")
    project.write({f"images/{name}": content})
    project.set(packages={"pip": ["numpy", "humanize"]})
    project.run("lock").ok()
    before, main = project.lock, project.lock.main
    assert not {"numpy", "pyyaml"} & {package.name for package in main.pip}
    assert (main.versions()["numpy"], main.versions()["humanize"][0]) == (NUMPY, "3")

    project.set(packages={"pip": [f"./{name}"]})
    done = project.run("lock")
    assert (done.code, project.lock) == (1, before)
    assert re.search(f"base image.*{NUMPY}|{NUMPY}.*base image", done.stderr), done.stderr

    project.set(packages={"pip": ["numpy>=2"]})
    done = project.run("lock")
    assert (done.code, project.lock) == (1, before)
    assert re.search("(?s)the base image's vendor 1.0 needs it.*overrides", done.stderr), done.stderr

    project.set(packages={"pip": [f"./{name}"], "overrides": ["numpy>=2"]})
    done = project.run("lock").ok()
    assert project.lock.main.removed == {"numpy": NUMPY}
    assert f"numpy {NUMPY}" in done.stderr

    project.set(packages={"constraints": ["numpy<1.26"], "exclude": ["six"]})
    project.run("lock").ok()
    main = project.lock.main
    assert (main.removed.keys(), main.versions()["numpy"][:4]) == ({"numpy", "six"}, "1.25")
    assert "six" not in main.versions()


def test_a_package_of_the_base_that_breaks_ray_is_refused_until_the_spec_replaces_it(project, base):
    project.set(base=base("uvloop", installed(wheel("uvloop", "0.24.0")[1])), ray={"version": "2.61.0"})
    done = project.run("lock")
    assert (done.code, "uvloop 0.24.0 (uvloop-no-loop)" in done.stderr) == (1, True)
    project.set(packages={"constraints": re.findall(r'add "(.*)" to constraints', done.stderr)})
    project.run("lock").ok()
    assert project.lock.main.removed == {"uvloop": "0.24.0"}


@pytest.mark.slow
def test_an_env_in_the_home_folder_takes_the_packages_and_is_not_searched_for_secrets(project, base):
    """Ray's own images have their Python there."""
    files = {
        "home/ray/env/bin/python": b'#!/bin/bash\nexec -a "$0" /usr/bin/python3 "$@"\n',
        "home/ray/env/pyvenv.cfg": b"home = /usr/bin\ninclude-system-site-packages = false\n",
        "home/ray/env/lib/python3.11/site-packages/sample.pem": KEY.encode(),
    }
    project.set(base=base("home", files, "/home/ray/env/bin"))
    project.run("lock").ok()
    image = project.run("build", "--json").ok().json["images"][0]
    try:
        assert said(image, "import ray; print(ray.__file__)")[0].startswith("/home/ray/env/lib/")
        project.run("verify", "--check=secrets", "--check=requirements").ok()
    finally:
        connect().remove_image(image["tag"])


def test_a_base_with_no_python_is_refused_at_the_line_that_asks_for_it(project, base):
    project.set(base=base("bare", {"usr/bin/.wh.python3": b""}))
    done = project.run("lock")
    assert done.code == 2
    assert "test-base-python.toml:1: the base image has no Python" in done.stderr
