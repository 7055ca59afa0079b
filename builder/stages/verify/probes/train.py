"""Use Ray Train as its getting-started guides do, on the CPU."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Iterator

import ray
from imagebuild_probes import expect
from ray import train


def torch_loop() -> None:
    import torch
    from ray.train.torch import prepare_data_loader, prepare_model

    model = prepare_model(torch.nn.Linear(1, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    inputs = torch.linspace(-1, 1, 16).reshape(-1, 1)
    loader = prepare_data_loader(torch.utils.data.DataLoader(list(zip(inputs, 2 * inputs)), batch_size=8))
    for _ in range(100):
        for x, y in loader:
            loss = torch.nn.functional.mse_loss(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    with tempfile.TemporaryDirectory() as folder:
        torch.save(model.module.weight.detach(), Path(folder, "weight.pt"))
        train.report({"loss": loss.item()}, checkpoint=train.Checkpoint.from_directory(folder))


def with_torch(folder: str) -> Iterator[str]:
    yield "PyTorch on two workers"
    import torch
    from ray.train.torch import TorchTrainer

    scaling = train.ScalingConfig(num_workers=2, resources_per_worker={"CPU": 0.25})
    run = train.RunConfig(storage_path=folder)
    result = TorchTrainer(torch_loop, scaling_config=scaling, run_config=run).fit()
    with result.checkpoint.as_directory() as saved:
        expect(round(torch.load(Path(saved, "weight.pt")).item()), 2)


def xgboost_loop() -> None:
    import xgboost
    from ray.train.xgboost import RayTrainReportCallback

    rows = xgboost.DMatrix([[number] for number in range(16)], label=list(range(16)))
    xgboost.train({}, rows, 2, evals=[(rows, "train")], callbacks=[RayTrainReportCallback()])


def with_xgboost(folder: str) -> Iterator[str]:
    yield "XGBoost on two workers"
    from ray.train.xgboost import RayTrainReportCallback, XGBoostTrainer

    scaling = train.ScalingConfig(num_workers=2, resources_per_worker={"CPU": 0.25})
    run = train.RunConfig(storage_path=folder)
    result = XGBoostTrainer(xgboost_loop, scaling_config=scaling, run_config=run).fit()
    expect(RayTrainReportCallback.get_model(result.checkpoint).num_boosted_rounds(), 2)


def main(frameworks: list[str]) -> Iterator[str]:
    ray.init(address="auto")
    for framework in frameworks:
        with tempfile.TemporaryDirectory() as folder:
            yield from {"torch": with_torch, "xgboost": with_xgboost}[framework](folder)
