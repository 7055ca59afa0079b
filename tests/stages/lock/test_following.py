"""`same-as`, with the real solvers. `app` leads, and `worker` follows."""

import shutil

import pytest

from builder import pipeline
from builder.errors import InputError, RefusedError
from builder.model.locking import LockOptions
from builder.project import Selection
from tests.indexes import Files, wheel


def follow(world, text=""):
    world.write("worker.toml", f'same-as = "app"\ndefault = false\n{text}')


def lock(world, **options):
    pipeline.lock(world.project, Selection(["worker"]), LockOptions(**options))
    return world.project.read_lock("worker", world.platform)


def refusal(world, kind=RefusedError, **options):
    with pytest.raises(kind) as raised:
        lock(world, **options)
    return f"{raised.value}\n{raised.value.remedy}"


def release_more(world):
    world.conda.add("python", f"{world.python}.10")
    world.pypi.add("ray", "2.61.0", "click", "aiohttp; extra == 'default'")
    world.pypi.add("click", "8.2")


def test_a_follower_has_its_leaders_versions_and_moves_only_with_it(world, caplog):
    release_more(world)
    world.pypi.add("own", "1", "click")
    follow(world, '[packages]\npip = ["own"]')
    for options in ({}, {"upgrade": True}):
        ours, theirs = lock(world, **options), world.lock()
        assert (ours.main.conda, ours.conda) == (theirs.main.conda, theirs.conda)
        assert ours.main.versions() == theirs.main.versions() | {"own": "1"}

    theirs = world.lock(upgrade=True)
    assert "worker is same-as app, and is now stale" in caplog.text
    said = f"it has Python {world.python}.9, and app has {world.python}.10"
    assert said in refusal(world, check=True)
    ours = lock(world)
    assert (ours.python, ours.ray.version, ours.main.versions()["click"]) == (theirs.python, "2.61.0", "8.2")
    assert lock(world, check=True) == lock(world) == ours


def test_a_leader_that_is_stale_or_has_no_lock_is_locked_first(world):
    follow(world)
    world.spec("fastapi")
    assert "fastapi" not in lock(world).main.versions()
    assert "fastapi" in world.lock(check=True).main.versions()
    shutil.rmtree(world.path.parent)
    assert "worker.toml:1: app has no lock" in refusal(world, check=True)
    assert lock(world).python == world.lock(check=True).python


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[packages]\npip = ["click>8.1"]', "same-as keeps click at the version of app"),
        ('[packages]\npip = ["picky"]', 'add "click" to overrides'),
        ('[ray]\nversion = "2.61.0"', "ray==2.60.0 ("),
        ('python = "{python}.10"', "python =={python}.9 ("),
    ],
)
def test_a_conflict_with_the_leader_names_the_line_of_same_as(world, text, said):
    release_more(world)
    world.pypi.add("picky", "1", "click>8.1")
    follow(world, text.format(python=world.python))
    message = refusal(world)
    assert said.format(python=world.python) in message
    assert "worker.toml:1)" in message


def test_an_override_lets_a_package_differ_only_if_it_rules_out_the_leaders_version(world):
    release_more(world)
    follow(world, '[packages]\noverrides = ["click>8.1"]')
    assert lock(world).main.versions()["click"] == "8.2"
    world.pypi.add("click", "8.3")
    world.lock(upgrade_packages=["click"])
    assert "it has click 8.2, and app has 8.3" in refusal(world, check=True)
    assert lock(world).main.versions()["click"] == "8.3"


def test_a_teams_own_build_of_ray_is_not_the_same_as_its_release(world):
    world.write(
        "wheels/ray-2.60.0+team-py3-none-any.whl", wheel("ray", "2.60.0+team", "click; extra == 'default'")[1]
    )
    sources = '[sources]\npip = [{ name = "team", url = "wheels", flat = true }]'
    world.spec(more=sources)
    follow(world)
    assert "ray==2.60.0+team" in refusal(world)
    follow(world, sources)
    assert lock(world).ray.version == "2.60.0+team"


def test_a_follower_has_its_leaders_nightly_to_the_byte(world):
    def ray(each):
        return next(pin for pin in each.main.pip if pin.name == "ray")

    with Files() as site:
        filename, site.files["/a/ray-3.0.0.dev0-py3-none-any.whl"] = wheel("ray", "3.0.0.dev0")
        theirs = world.spec(ray=f'wheel = "{site.url}/a/{filename}"\nextras = []').lock()
        _, site.files[f"/a/{filename}"] = _, site.files[f"/b/{filename}"] = wheel(
            "ray", "3.0.0.dev0", code="1"
        )
        follow(world, "ray.extras = []")
        assert ray(lock(world, upgrade=True)) == ray(theirs)

        follow(world, f'ray.extras = []\nray.wheel = "{site.url}/b/{filename}"')
        assert "Ray's wheel" in refusal(world)
        follow(world, 'ray.version = "2.60.0"')
        assert "worker.toml:3: app takes Ray from a wheel" in refusal(world, InputError)

        follow(world, "ray.extras = []")
        theirs = world.lock(upgrade_packages=["ray"])
        assert "stale: it has Ray's wheel" in refusal(world, check=True)
        assert ray(lock(world)) == ray(theirs)
