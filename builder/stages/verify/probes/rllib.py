"""Use RLlib as its getting-started guide does, with PyTorch."""

import tempfile
from typing import Iterator

import ray
from imagebuild_probes import expect


def main() -> Iterator[str]:
    ray.init(address="auto")
    yield "PPO on CartPole"
    from ray.rllib.algorithms.ppo import PPOConfig

    config = PPOConfig().environment("CartPole-v1").framework("torch").training(train_batch_size=256)
    # RLlib has renamed both of these.
    config.update_from_dict({"num_env_runners" if hasattr(config, "num_env_runners") else "num_workers": 1})
    config.update_from_dict({"num_epochs" if hasattr(config, "num_epochs") else "num_sgd_iter": 1})
    algorithm = config.build()
    expect(algorithm.train()["training_iteration"], 1)

    yield "a checkpoint"
    with tempfile.TemporaryDirectory() as folder:
        algorithm.save(folder)
        algorithm.restore(folder)
    algorithm.stop()
