"""`lock --upgrade-package` says who holds a package back."""

import re
from datetime import date

import pytest


@pytest.fixture
def said(world, caplog):
    """Upgrades a package, and returns the warnings."""

    def upgrade(name, **options):
        caplog.clear()
        world.lock(upgrade_packages=[name], **options)
        return "\n".join(record.getMessage() for record in caplog.records if record.levelname == "WARNING")

    for version, day in (("1", "2024-01-01"), ("2", "2024-02-01"), ("3", "2024-03-01")):
        world.pypi.add("lib", version, day=day)
    return upgrade


def test_a_package_that_reaches_its_newest_release_is_not_mentioned(world, said):
    world.spec("lib<2").lock()
    world.spec("lib")
    assert said("lib") == ""
    assert world.versions()["lib"] == "3"


def test_another_packages_requirement_is_traced_to_its_line_also_after_a_partial_move(world, said):
    world.pypi.add("app", "1", "middle")
    world.pypi.add("middle", "1", "lib<3")
    world.spec("app==1", "lib<2").lock()
    world.spec("app==1", "lib")
    text = said("LIB")
    assert re.match(r"lib is held back at 2, though 3 exists:\n  app==1 \(\S*app\.toml:7\)", text)
    assert "depend on lib<3" in text.replace("depends", "depend")
    assert "app.toml:8" not in text


def test_each_line_that_limits_it_is_named(world, said):
    world.pypi.add("app", "1", "lib<2")
    world.spec("lib!=3", "app", more='constraints = ["lib<3"]')
    holders = re.findall(r"(\S+) \(\S*app\.toml:(\d+)\)", said("lib"))
    assert holders == [("lib!=3", "7"), ("lib<3", "10"), ("app", "8")]


def test_a_locked_package_that_would_have_to_move_is_named(world, said):
    world.pypi.add("app", "1", "lib<2")
    world.spec("app").lock()
    world.pypi.add("app", "2", "lib")
    assert "app 1 is locked, and would have to move to 2. Add --upgrade-package app." in said("lib")


def test_a_known_incompatibility_is_named(world, said):
    world.pypi.add("ray", "2.20.0", "aiohttp")
    world.pypi.add("aiohttp", "3.12.7")
    world.spec(ray='version = "2.20.0"\nextras = []')
    assert 'add "aiohttp-event-loop" to allow' in said("aiohttp")


def test_as_of_and_python_are_named(world, said):
    world.pypi.add("lib", "4")
    world.pypi.pages["/simple/lib/"]["lib-4-py3-none-any.whl"]["requires-python"] = ">=3.99"
    world.spec("lib", top="as-of = 2024-02-15")
    text = said("lib")
    assert re.search(r"3 came out after as-of 2024-02-15 \(\S*app\.toml:2\)", text)
    assert "4 needs Python >=3.99" in text
    assert "as-of 2024-01-15 (--as-of)" in said("lib", as_of=date(2024, 1, 15))


def test_a_baked_env_is_named(world, said):
    world.spec("lib", more='[envs.old]\npip = ["lib<3"]').lock()
    assert said("lib").startswith("lib is held back at 2 in the env old")


@pytest.mark.slow
def test_what_holds_a_conda_package_is_named(world, said):
    for version in ("1", "2"):
        world.conda.add("tool", version)
        world.conda.add("other", version)
    world.conda.add("user", "1", "tool <2")
    world.conda.add("python-lib", "2", "python", provides="lib")
    world.spec(more='conda = ["user", "other", "python-lib"]\nconstraints = ["other<2"]').lock()
    assert re.match(r"tool is held back at 1, though 2 exists:\n  user \(\S*app\.toml:8\)", said("tool"))
    assert re.search(r"other<2 \(\S*app\.toml:9\)", said("other"))
    assert "conda installs it, and conda-forge has no python-lib after 2" in said("lib")


def test_a_pip_package_that_holds_a_conda_package_is_named(world, said):
    world.pypi.add("picky", "1", "setuptools<82")
    world.spec("picky")
    assert re.match(r"setuptools is held back at 80.0.0, .*\n  picky \(\S*app\.toml:7\)", said("setuptools"))


def test_an_override_is_named_in_place_of_the_line_that_it_replaces(world, said):
    world.spec("lib<2", more='overrides = ["lib<3"]')
    reasons = said("lib").partition("is held back")[2]
    assert re.findall(r"(\S+) \(\S*app\.toml:(\d+)\)", reasons) == [("lib<3", "9")]
