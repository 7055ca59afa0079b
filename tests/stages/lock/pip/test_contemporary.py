"""`dependencies = "contemporary"`. Ray 2.58.0 came out in March, and 2.59.0 in July."""

from datetime import UTC, date, datetime

import pytest

from builder.model.locking import Resolver
from tests.indexes import project_files, sdist

MARCH = {"ray": "2.58.0", "web": "1.1", "core": "1.1", "dropped": "1.0"}
JULY = {"ray": "2.59.0", "web": "2.0", "core": "2.0"}
NEWEST = {"ray": "2.58.0", "web": "3.0", "core": "3.0"}


def ray(version="2.58.0", dependencies="contemporary"):
    return f'version = "{version}"\nextras = []\ndependencies = "{dependencies}"'


@pytest.fixture(autouse=True)
def releases(world):
    add = world.pypi.add
    add("ray", "2.58.0", "web", day="2024-03-01")
    add("ray", "2.59.0", "web", day="2024-07-01")
    add("dropped", "1.0")
    add("dropped", "2.0", day="2024-11-01")
    days = {"1.0": "2024-01-01", "1.1": "2024-03-01", "2.0": "2024-03-02", "3.0": "2024-11-01"}
    for version, day in days.items():
        add("web", version, "core", *["dropped"] * (version < "2"), day=day)
        add("core", version, day=day)
        add("mine", version, day=day)


@pytest.mark.parametrize("resolver", Resolver)
def test_rays_dependencies_are_of_its_day_unless_the_users_packages_need_more(world, caplog, resolver):
    world.pypi.add("app", "1", "plugin", "mine")
    world.pypi.add("plugin", "1", "core")
    world.pypi.add("plugin", "2", "core>=2", day="2024-11-01")
    own = {"app": "1", "plugin": "2", "mine": "3.0", "core": "3.0"}
    assert world.spec("app", ray=ray()).versions(resolver=resolver) == MARCH | own
    assert "prefer the releases of 2024-03-01" in caplog.text
    assert "core 3.0 (then 1.1)" in caplog.text


def test_switching_the_key_moves_rays_dependencies_and_nothing_else(world):
    assert world.spec("mine<2", ray=ray(dependencies="newest")).versions() == NEWEST | {"mine": "1.1"}
    assert world.spec("mine", ray=ray(dependencies="newest")).versions()["mine"] == "1.1"
    assert world.spec("mine", ray=ray()).versions() == MARCH | {"mine": "1.1"}
    assert world.spec("mine", ray=ray(dependencies="newest")).versions() == NEWEST | {"mine": "1.1"}


def test_another_ray_brings_its_own_day_to_every_env(world):
    for version, expected in (("2.59.0", JULY), ("2.58.0", MARCH), ("2.59.0", JULY)):
        lock = world.spec(ray=ray(version), more='[envs.other]\npip = ["mine"]').lock()
        assert {pin.name: pin.version for pin in lock.main.pip} == expected
        assert lock.envs["other"].versions() == lock.main.versions() | {"mine": "3.0"}


def test_an_upgrade_moves_only_the_users_packages_and_as_of_still_binds_them(world):
    world.spec("mine", ray=ray())
    assert world.versions(as_of=date(2024, 6, 1)) == MARCH | {"mine": "2.0"}
    assert world.versions(upgrade=True) == MARCH | {"mine": "3.0"}


def test_the_cut_off_of_a_refresh_may_lie_before_the_locked_ray(world):
    old = world.spec(ray=ray("2.59.0")).lock()
    options = {"cutoff": datetime(2024, 2, 1, tzinfo=UTC), "already_locked": old.files()}
    assert world.versions(upgrade=True, **options) == JULY


def test_a_release_that_must_be_built_gives_way_to_the_next_wheel(world):
    world.pypi.add("ray", "2.57.0", "native", day="2024-03-01")
    world.pypi.add_file("native", *sdist("native", "1", project_files("native", "1")))
    for version in ("2", "3"):
        world.pypi.add("native", version, day="2024-11-01")
    assert world.spec(ray=ray("2.57.0")).versions()["native"] == "2"


def test_a_package_that_is_added_later_is_newest_too(world):
    world.spec(ray=ray()).lock()
    world.pypi.add("plugin", "1", "core")
    world.pypi.add("plugin", "2", "core>=2", day="2024-11-01")
    assert world.spec("plugin", ray=ray()).versions() == MARCH | {"plugin": "2", "core": "3.0"}
    assert world.spec(ray=ray()).versions(upgrade_packages=["core"])["core"] == "3.0"


def test_a_dependency_is_the_users_once_the_spec_names_it(world, caplog):
    assert world.spec(ray=ray()).versions(upgrade_packages=["core"]) == MARCH
    assert 'core is held back at 1.1, though 3.0 exists:\n  dependencies = "contemporary" (' in caplog.text
    assert world.spec("core", ray=ray()).versions(upgrade_packages=["core"]) == MARCH | {"core": "3.0"}


def test_a_known_incompatibility_outranks_the_day(world):
    world.pypi.add("ray", "2.20.0", "aiohttp>=3.12", day="2024-03-01")
    world.pypi.add("aiohttp", "3.12.7")
    world.pypi.add("aiohttp", "3.12.13", day="2024-11-01")
    assert world.spec(ray=ray("2.20.0")).versions()["aiohttp"] == "3.12.13"


def test_what_conda_installs_stays_and_is_named(world, caplog):
    world.pypi.add("ray", "2.57.0", "setuptools", day="2024-03-01")
    world.pypi.drop("setuptools", "84.0.0")
    world.pypi.add("setuptools", "84.0.0", day="2024-11-01")
    assert world.spec(ray=ray("2.57.0")).lock().main.versions()["setuptools"] == "84.0.0"
    assert "conda installs it, which only constraints change: setuptools 84.0.0 (then 80.0.0)" in caplog.text


def test_an_index_without_upload_times_is_a_warning(world, caplog):
    world.pypi.add("ray", "2.57.0", "web", day=None)
    assert world.spec(ray=ray("2.57.0")).versions()["web"] == "3.0"
    assert caplog.text.count("has no effect, because pypi gives no upload time for Ray 2.57.0") == 1
