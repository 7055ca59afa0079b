"""What a table of `[sdists]` puts in the lock."""

import pytest

from builder.errors import InputError, RefusedError
from tests.indexes import metadata, sdist

SYSTEM = '[build-system]\nrequires = ["backend", "torch"]\nbuild-backend = "backend.api"\n'


@pytest.fixture(autouse=True)
def releases(world):
    for name in ("backend", "ninja", "einops", "sympy", "ext"):
        world.pypi.add(name, "1")
    for version in ("1", "2"):
        world.pypi.add("torch", version, "sympy")
    files = {"pyproject.toml": SYSTEM, "PKG-INFO": metadata("ext", "1", ["einops"]), "ext.cu": ""}
    world.pypi.add_file("ext", *sdist("ext", "1", files))


def build(world, table):
    world.spec("ext", "torch==1", more=table)
    assert "stale" in world.refusal(RefusedError, check=True)
    pin = world.pin("ext")
    assert world.is_settled()
    return pin, {tool.name: tool.version for tool in pin.build_requires}


def test_a_table_takes_the_sdist_without_running_it_and_locks_its_tools_apart(world):
    pin, tools = build(world, '[sdists.Ext]\nrequires = ["ninja"]')
    assert (pin.file, pin.needs, pin.compiles) == ("ext-1.tar.gz", ("einops",), True)
    assert (pin.build.backend, pin.build.sees) == ("backend.api", ())
    assert tools == {"backend": "1", "ninja": "1", "sympy": "1", "torch": "2"}

    world.conda.add("nvcc", "12")
    pin, tools = build(world, '[sdists.ext]\nisolated = false\nconda = ["nvcc"]')
    assert (tools, pin.build.sees) == ({"backend": "1"}, ("einops", "sympy", "torch"))
    assert [tool.name for tool in pin.build.conda] == ["nvcc"]
    assert "nvcc" not in [package.name for package in world.lock().main.conda]
    assert world.fetch_afresh()

    settings = 'env = { MAX_JOBS = "4" }\nconfig-settings = { a = "b" }'
    world.spec("ext", "torch==1", more=f'[sdists.ext]\nisolated = false\nconda = ["nvcc"]\n{settings}')
    assert world.is_settled()

    pin, tools = build(world, "")
    assert (pin.is_sdist, pin.build, tools) == (False, None, {})


def test_a_table_with_no_effect_and_requirements_that_cannot_be_read_get_warnings(world, caplog):
    world.pypi.add_file("opaque", *sdist("opaque", "1", {"pyproject.toml": SYSTEM}))
    world.pypi.add_file("plain", *sdist("plain", "1", {"PKG-INFO": metadata("plain", "1")}))
    world.pypi.add("wheel", "1")
    world.spec("opaque", "plain", more="[sdists.opaque]\n[sdists.plain]\n[sdists.typo]").lock()
    assert "app.toml:10: opaque computes its requirements" in caplog.text
    assert "plain computes" not in caplog.text
    assert "app.toml:12: no env takes typo with pip" in caplog.text


@pytest.mark.parametrize(
    ("pip", "table", "said"),
    [
        ("ninja", "[sdists.ninja]", "A package in [sdists] is never taken as a wheel"),
        ("ext", '[sdists.ext]\nrequires = ["ninja>1"]', "app.toml:10: this requirement cannot be met"),
        ("ext", '[sdists.ext]\nconda = [""]', "app.toml:10: "),
        ("ext", '[sdists.ext]\nconda = ["nvcc"]', "app.toml:10: conda-forge has no nvcc"),
    ],
)
def test_a_table_that_cannot_be_met_is_named(world, pip, table, said):
    assert said in world.spec(pip, more=table).refusal((InputError, RefusedError))


def test_a_build_that_asks_for_another_version_than_the_envs_gets_a_warning(world, caplog):
    files = {"pyproject.toml": SYSTEM.replace('"torch"', '"torch>=2"'), "PKG-INFO": metadata("picky", "1")}
    world.pypi.add_file("picky", *sdist("picky", "1", files))
    world.spec("picky", "torch==1", more="[sdists.picky]\nisolated = false").lock()
    assert "picky asks to be built with torch>=2, and gets the env's 1" in caplog.text
