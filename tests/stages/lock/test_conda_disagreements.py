"""conda packages whose recipes accept more than their own Python metadata does."""

import logging

import pytest

from tests.indexes import metadata


def add_tensors(world, version, *requires):
    files = {f"site-packages/tensors-{version}.dist-info/METADATA": metadata("tensors", version, requires)}
    world.conda.add("py-tensors", version, "python", "lib", files=files)


@pytest.fixture(autouse=True)
def packages(world, caplog):
    caplog.set_level(logging.INFO)
    for version in ("1", "2"):
        world.conda.add("lib", version, "python", provides="lib")
    add_tensors(world, "1", "lib")


def locked(world, more="", **options):
    versions = world.spec(more=f'conda = ["py-tensors"]\n{more}').lock(**options).main.versions()
    return versions["tensors"], versions["lib"]


def test_the_required_package_moves_if_it_can(world):
    add_tensors(world, "2", "lib<2", "lib>5; extra == 'more'", "lib>5; os_name == 'nt'", "lib>=1.*")
    assert locked(world) == ("2", "1")


@pytest.mark.slow
def test_an_older_release_is_taken_if_it_cannot(world, caplog):
    add_tensors(world, "2", "lib>=2")
    assert locked(world, 'constraints = ["lib<2"]') == ("1", "1")
    why = "conda's py-tensors 2 accepts lib 1, but its own metadata requires lib>=2"
    assert f"took py-tensors 1, because {why}" in caplog.text
    assert locked(world, 'constraints = ["lib<2"]', upgrade_packages=["py-tensors"]) == ("1", "1")
    assert f"py-tensors is held back at 1, though 2 exists:\n  {why}, which this env" in caplog.text


@pytest.mark.slow
def test_with_no_way_out_the_first_solution_stays_with_a_warning(world, caplog):
    for version in ("1", "2"):
        add_tensors(world, version, "lib>=3")
    assert locked(world) == ("2", "2")
    assert "its own metadata requires lib>=3, so verify will fail" in caplog.text
