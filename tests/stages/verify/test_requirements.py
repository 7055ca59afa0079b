"""What the `requirements` check excuses, and whom its remedy blames."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from builder.model.lock import CondaPackage, LockedEnv, Overruled
from builder.stages.verify.checks import requirements
from builder.stages.verify.definitions import Failure
from builder.stages.verify.environment import InstalledEnv
from builder.stages.verify.inspection import InspectedImage
from tests.made_up_locks import wheel


def conda(name, provides):
    file = {"source": "conda-forge", "file": "noarch/x.conda", "size": 1, "sha256": "0" * 64}
    return CondaPackage(name=name, version="1", provides=(provides,), **file)


@pytest.mark.parametrize(
    ("installed", "remedy"), [("69.5.1", "conda's recipe for pytorch does not ask"), ("60", "[[run]]")]
)
def test_a_recipe_is_blamed_only_if_the_image_is_as_locked(installed, remedy):
    packages = (conda("pytorch", "torch==2.13.0"), conda("setuptools", "setuptools==69.5.1"))
    lock = SimpleNamespace(
        all_envs={"main": LockedEnv(conda=packages, pip=())}, ray=SimpleNamespace(extras=())
    )
    versions = {"torch": "2.13.0", "setuptools": installed}
    env = InstalledEnv("main", "/", "python", {}, versions, {"torch": ["setuptools>=77"]})
    with pytest.raises(Failure) as raised:
        requirements.test_every_requirement_is_met_and_the_lock_is_what_is_installed(
            InspectedImage(None, lock, env, {}, None), print
        )
    assert remedy in raised.value.remedy


@pytest.mark.parametrize(
    ("overruled", "is_excused"),
    [
        ({"overrides": ("numpy",)}, True),
        ({"exclude": ("numpy",)}, True),
        ({"no_deps": ("app",)}, True),
        ({"overrides": ("app",), "exclude": ("other",), "no_deps": ("numpy",)}, False),
    ],
)
def test_only_what_was_overruled_may_be_unmet(overruled, is_excused):
    locked = LockedEnv(conda=(), pip=(wheel("app"),), overruled=Overruled(**overruled))
    lock = SimpleNamespace(all_envs={"main": locked}, ray=SimpleNamespace(extras=()))
    env, notes = InstalledEnv("main", "/", "python", {}, {"app": "1.0"}, {"app": ["numpy>=2"]}), []
    with nullcontext() if is_excused else pytest.raises(Failure, match="numpy"):
        requirements.test_every_requirement_is_met_and_the_lock_is_what_is_installed(
            InspectedImage(None, lock, env, {}, None), notes.append
        )
    assert ("overruled in main: app needs numpy>=2" in "".join(notes)) == is_excused
