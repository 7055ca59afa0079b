"""`[sdists.NAME]` on a real engine."""

import pytest

from tests.indexes import project_files, sdist, wheel
from tests.stages.build.conftest import rebuilt

pytestmark = [pytest.mark.engine, pytest.mark.online]

SOURCES = {"pip": [{"name": "here", "url": "wheels", "flat": True}]}


def offer(project, *files):
    project.write({f"images/wheels/{name}": content for name, content in files})


def attempt(project, pip, table):
    project.set(sources=SOURCES, packages={"pip": pip}, sdists={"thing": table})
    project.run("lock").ok()
    return project.run("build", "--no-load", "--json")


@pytest.mark.slow
def test_a_wheel_is_built_against_the_env_and_again_only_if_what_it_sees_changes(serve):
    files = project_files("thing", "1")
    files |= {"backend.py": "import torch\n" + files["backend.py"], "PKG-INFO": "Name: thing\nVersion: 1\n"}
    offer(serve, sdist("thing", "1", files), *(wheel(n, v) for n in ("torch", "other") for v in "12"))
    done = attempt(serve, ["thing", "torch==1", "other==1"], {})
    assert (done.code, "set isolated = false in [sdists.thing]" in done.stderr) == (1, True)

    for torch, other, is_built in [(1, 1, True), (1, 2, False), (2, 2, True)]:
        done = attempt(serve, ["thing", f"torch=={torch}", f"other=={other}"], {"isolated": False}).ok()
        assert ("thing-1.tar.gz" in done.stderr or "sdist-thing" in done.stderr) == is_built
        assert ("pip-thing" in rebuilt(done.json["images"][0])) == is_built


@pytest.mark.slow
def test_a_wheel_that_needs_a_library_of_its_build_is_refused(serve):
    extension = 'Extension("thing", ["thing.c"], libraries=["magic"])'
    files = {
        "setup.py": f'from setuptools import *\nsetup(name="thing", version="1", ext_modules=[{extension}])',
        "thing.c": "#include <magic.h>\nint PyInit_thing(void) { return magic_version(); }",
    }
    offer(serve, sdist("thing", "1", files))
    done = attempt(serve, ["thing"], {"apt": ["libmagic-dev"]})
    assert done.code == 1
    assert "needs libmagic.so.1 from libmagic1" in done.stderr
    assert "to apt in [packages]" in done.stderr

    serve.set(packages={"pip": ["thing"], "apt": ["libmagic1"]})
    serve.run("lock").ok()
    assert "pip-thing" in rebuilt(serve.build())
