"""Check RLlib with one round of PPO on CartPole."""

import pytest

from builder.stages.verify.definitions import Note, check
from builder.stages.verify.testbed import Testbed


@check("rllib", position=96, needs=["node"], after=["train"], seconds=240)
def test_an_agent_is_trained(testbed: Testbed, note: Note) -> None:
    image = testbed.image
    image.skip_without("rllib")
    if not image.main.package("torch"):
        pytest.skip("the image has no torch, which RLlib trains with")
    testbed.head.pod.probe("rllib", "RLlib fails")
    note(f"PPO trains for a round and is restored, with {image.main.describe('torch', 'gymnasium')}")
