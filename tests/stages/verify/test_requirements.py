"""The `requirements` check's remedy depends on who installed the package."""

from types import SimpleNamespace

import pytest

from builder.model.lock import CondaPackage, LockedEnv
from builder.stages.verify.checks import requirements
from builder.stages.verify.definitions import Failure
from builder.stages.verify.environment import InstalledEnv
from builder.stages.verify.inspection import InspectedImage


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
