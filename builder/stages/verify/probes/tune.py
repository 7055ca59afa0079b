"""Use Ray Tune as its getting-started guide does."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Iterator

import ray
from imagebuild_probes import expect
from ray import train, tune
from ray.tune.schedulers import ASHAScheduler

# Tune used Train's functions until Ray 2.43 gave it its own.
API = tune if hasattr(tune, "Checkpoint") else train


def objective(config: dict[str, float]) -> None:
    for step in range(2):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "weight").write_text(str(config["x"]))
            loss = (config["x"] - 3) ** 2 + config["noise"] - step
            API.report({"loss": loss}, checkpoint=API.Checkpoint.from_directory(folder))


def main() -> Iterator[str]:
    ray.init(address="auto")
    with tempfile.TemporaryDirectory() as folder:
        yield "a search with a scheduler"
        results = tune.Tuner(
            objective,
            param_space={"x": tune.grid_search([1, 3]), "noise": tune.uniform(0, 0.1)},
            tune_config=tune.TuneConfig(metric="loss", mode="min", scheduler=ASHAScheduler()),
            run_config=API.RunConfig(storage_path=folder),
        ).fit()
        if results.errors:
            raise results.errors[0]

        yield "its results and checkpoints"
        expect(sorted(results.get_dataframe()["config/x"]), [1, 3])
        with results.get_best_result().checkpoint.as_directory() as saved:
            expect(Path(saved, "weight").read_text(), "3")
