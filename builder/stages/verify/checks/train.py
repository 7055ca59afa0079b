"""Check Ray Train by fitting a tiny model on two workers, on the CPU."""

import pytest
from packaging.version import Version

from builder.stages.verify.definitions import Note, check
from builder.stages.verify.testbed import Testbed

# From this release, XGBoostTrainer takes a training function.
_XGBOOST_FROM = (2, 44)


@check("train", position=94, needs=["node"], after=["tune"], seconds=240)
def test_a_model_is_fitted(testbed: Testbed, note: Note) -> None:
    image = testbed.image
    image.skip_without("train")
    torch = image.main.describe("torch")
    xgboost = Version(image.ray).release >= _XGBOOST_FROM and image.main.describe("xgboost", "xgboost-cpu")
    if not (frameworks := {name: found for name, found in (("torch", torch), ("xgboost", xgboost)) if found}):
        pytest.skip("the image has no framework that this check trains: torch, or XGBoost from Ray 2.44")
    testbed.head.pod.probe("train", "Ray Train fails", frameworks=list(frameworks))
    note(f"two workers fit a model and save it, with {', '.join(frameworks.values())}")
