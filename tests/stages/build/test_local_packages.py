import shutil

import pytest

from builder.adapters.engine import connect
from tests.indexes import commit
from tests.servers import output_of
from tests.stages.build.conftest import Copy, rebuilt
from tests.stages.render.test_dockerfile import assert_hadolint_passes

pytestmark = [pytest.mark.engine, pytest.mark.online]

PYPROJECT = """\
[project]
name = "Team.Tools"
version = "1.2"
description = "Tools"
dependencies = ["pyyaml"]
scripts = { greet = "team_tools:main" }
entry-points.plugins = { one = "team_tools:main" }

[build-system]
requires = ["flit-core"]
build-backend = "flit_core.buildapi"

[tool.flit.module]
name = "team_tools"
"""
# It takes its version and its data files from git, and needs the next one.
TAGGED = """\
[project]
name = "tagged"
dynamic = ["version"]
dependencies = ["computed[more]"]

[build-system]
requires = ["setuptools", "setuptools-scm"]
build-backend = "setuptools.build_meta"

[tool.setuptools_scm]

[tool.uv.sources]
computed = { path = "../computed" }
"""
COMPUTED = """\
from setuptools import Extension, setup

setup(
    name="computed",
    version=open("../VERSION").read(),
    install_requires=open("needs.txt").readlines(),
    extras_require={"more": ["iniconfig"]},
    ext_modules=[Extension("fast", ["fast.c"])],
    data_files=[("share/computed", ["needs.txt"])],
)
"""
FAST = """\
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast"};
PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }
"""
PROBE = """
import fast, humanize, iniconfig, os, tagged
from importlib.metadata import version
print(version("tagged"), version("computed"), *os.listdir("/opt/python/share/computed"))
print(*sorted(os.listdir(tagged.__path__[0])))
"""


def test_a_local_folder_is_installed_and_its_edits_leave_the_lock_current(serve):
    serve.rename("test-local")
    serve.set(packages={"pip": ["../tools"]})
    code = "tools/src/team_tools/__init__.py"
    serve.write({"tools/pyproject.toml": PYPROJECT, code: "", "tools/src/team_tools/a.key": ""})
    serve.write({".dockerignore": "**/*.key"})
    serve.run("lock").ok()
    serve.build()
    serve.run("fetch").ok()
    assert_hadolint_passes(serve.context / "Dockerfile")
    assert "local_needs.py" in (serve.context / "Dockerfile").read_text()
    assert (serve.context / "wheels/main.txt").read_text().endswith("local-1-team-tools/*.whl\n")
    assert (serve.context / "local-1-team-tools/source/wheel-project/pyproject.toml").exists()

    serve.write({code: "def main():\n    print('hello')\n"})
    image = serve.run("build", "--json").ok().json["images"][0]
    try:
        assert rebuilt(image) == ["local-packages"]
        with connect().container(image["tag"], ["sleep", "60"]) as container:
            said = container.run(["bash", "-c", "greet && pip show --files team-tools"]).stdout
        assert said.startswith("hello\nName: Team.Tools\nVersion: 1.2\n")
        assert "team_tools/__init__.py" in said
        assert "team_tools-1.2.dist-info/entry_points.txt" in said
        assert "a.key" not in said
        # The wheel leaves this file out, so the build is still current.
        serve.write({"tools/deploy.yaml": image["digest"]})
        serve.run("verify", "--check", "requirements").ok()
        assert serve.build()["digest"] == image["digest"]
    finally:
        connect().remove_image(image["tag"])


@pytest.mark.slow
def test_packages_that_need_git_a_compiler_and_their_own_code_build_alike_from_a_bundle(serve, tmp_path):
    serve.rename("test-local-routes")
    serve.set(packages={"pip": ["../tagged"]})
    files = {"tagged/pyproject.toml": TAGGED, "tagged/src/tagged/__init__.py": "", "VERSION": "3.1"}
    files |= {"tagged/src/tagged/data.json": "", ".gitignore": "local.json\nbuild/"}
    files |= {"computed/setup.py": COMPUTED, "computed/fast.c": FAST, "computed/needs.txt": "humanize"}
    commit(serve.root, files)
    output_of("git", "-C", serve.root, "tag", "v2.5")
    serve.run("lock").ok()
    serve.run("bundle", "export", "-o", tmp_path / "bundle.tar").ok()
    serve.write({"tagged/src/tagged/local.json": "", "tagged/build/lib/tagged/stale.py": ""})
    image = serve.run("build", "--json").ok().json["images"][0]
    try:
        with connect().container(image["tag"], ["sleep", "60"]) as container:
            done = container.run(["python", "-c", PROBE])
        assert done.stdout == "2.5 3.1 needs.txt\n__init__.py __pycache__ data.json\n", done.stderr
    finally:
        connect().remove_image(image["tag"])

    # The bundle has no repository, and with the records gone, both wheels are built again.
    (site := Copy(tmp_path / "site", serve.name, serve.cache)).root.mkdir()
    site.run("bundle", "import", tmp_path / "bundle.tar").ok()
    shutil.rmtree(serve.cache.root / "records/blobs")
    assert site.build("--offline")["digest"] == image["digest"]

    site.write({"computed/needs.txt": "humanize<1"})
    refused = site.run("build", "--no-load")
    assert (refused.code, "the wheel of computed needs humanize<1" in refused.stderr) == (1, True)
