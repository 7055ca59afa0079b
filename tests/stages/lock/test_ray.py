"""Known incompatibilities, as the solver meets them."""

import re

import pytest

from builder.errors import RefusedError

OLD_RAY = 'version = "2.20.0"'


@pytest.fixture(autouse=True)
def old_releases(world):
    for version in ("2.9.3", "2.20.0"):
        world.pypi.add("ray", version, "aiohttp; extra == 'default'", "fastapi; extra == 'serve'")
    for version in ("3.12.4", "3.12.7"):
        world.pypi.add("aiohttp", version)


def test_the_lock_steers_round_a_bad_release_and_says_so(world, caplog):
    assert world.spec(ray=OLD_RAY).versions(upgrade_packages=["aiohttp"])["aiohttp"] == "3.12.4"
    assert "took aiohttp 3.12.4, not 3.12.7, to avoid known incompatibility aiohttp-event-loop" in caplog.text


def test_a_row_that_made_no_difference_is_not_mentioned(world, caplog):
    world.pypi.add("aiohttp", "3.10")
    world.spec("aiohttp<3.11", ray=OLD_RAY).lock()
    assert "aiohttp-event-loop" not in caplog.text


def test_a_pin_on_a_bad_release_is_refused_unless_its_row_is_allowed(world):
    said = world.spec("aiohttp==3.12.7", ray=OLD_RAY).refusal(RefusedError)
    assert re.search(r'(?s)app\.toml:7.*add "aiohttp-event-loop" to allow', said)
    allowed = f'{OLD_RAY}\nallow = ["aiohttp-event-loop"]'
    assert world.spec("aiohttp==3.12.7", ray=allowed).versions()["aiohttp"] == "3.12.7"


def test_a_row_about_an_extra_binds_only_with_that_extra(world):
    world.pypi.add("fastapi", "0.139.2")
    assert world.spec("fastapi==0.139.2", ray=OLD_RAY).versions()["fastapi"] == "0.139.2"
    serving = world.spec("fastapi==0.139.2", ray=f'{OLD_RAY}\nextras = ["serve"]')
    assert "fastapi-ingress-lock" in serving.refusal(RefusedError)


@pytest.mark.parametrize(("others", "pandas"), [((), "3.0"), (("pyarrow", "fsspec", "numpy"), "2.3")])
def test_a_row_binds_an_env_whose_packages_amount_to_its_extra(world, others, pandas):
    for name, version in (("pandas", "2.3"), ("pandas", "3.0"), *((other, "1.26") for other in others)):
        world.pypi.add(name, version)
    assert world.spec("pandas", *others, ray=OLD_RAY).versions()["pandas"] == pandas


def test_a_row_binds_conda_too(world):
    assert world.spec(ray='version = "2.9.3"').lock().main.versions()["setuptools"] == "80.0.0"


def test_going_back_years_for_a_pin_is_a_warning(world, caplog):
    for version, day, needs in (
        ("1", "2019-01-01", ()),
        ("2", "2020-01-01", ["click<8"]),
        ("3", "2024-01-01", ["click<8"]),
    ):
        world.pypi.add("telemetry", version, *needs, day=day)
    world.pypi.add("click", "7.0")
    assert world.spec("telemetry", "click>=8").versions()["telemetry"] == "1"
    assert "went back years to telemetry 1 (the newest is 3" in caplog.text
