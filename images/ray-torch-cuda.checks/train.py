"""Ray Train works in the image, with no GPU: two workers fit y = 3x, sharing gradients over gloo."""

import pytest

DRIVER = """
import tempfile

import torch
from ray import train
from ray.train.torch import TorchTrainer, prepare_model


def fit():
    model = prepare_model(torch.nn.Linear(1, 1, bias=False))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    # The workers' slopes are 2 and 4, so only their shared gradients lead to 3.
    slope = 2 + 2 * train.get_context().get_world_rank()
    for _ in range(60):
        optimizer.zero_grad()
        (model(torch.ones(1, 1)) - slope).square().sum().backward()
        optimizer.step()
    with tempfile.TemporaryDirectory() as folder:
        metrics = {"slope": model.module.weight.item()}
        train.report(metrics, checkpoint=train.Checkpoint.from_directory(folder))


with tempfile.TemporaryDirectory() as storage:
    scaling = train.ScalingConfig(num_workers=2, resources_per_worker={"CPU": 0.5})
    trainer = TorchTrainer(fit, scaling_config=scaling, run_config=train.RunConfig(storage_path=storage))
    print(trainer.fit().metrics["slope"])
"""


def test_two_workers_train_on_the_cpu(node):
    assert float(node.python(DRIVER).split()[-1]) == pytest.approx(3, abs=0.01)
