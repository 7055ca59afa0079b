"""Run tasks, and tell where each ran."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any, Generator, Sequence

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


@ray.remote(num_cpus=0, max_retries=0)
def whereabouts(variables: Sequence[str], imports: Sequence[str]) -> dict[str, Any]:
    return {
        "address": ray.util.get_node_ip_address(),
        "prefix": sys.prefix,
        "variables": {name: os.environ.get(name) for name in variables},
        "imported": [importlib.import_module(name).__file__ for name in imports],
    }


def main(
    runtime_envs: dict[str, dict[str, Any] | None],
    on: str | None = None,
    variables: Sequence[str] = (),
    imports: Sequence[str] = (),
) -> Generator[str, None, dict[str, Any]]:
    """Run the task in each runtime env, on the node with the address `on` if that is given."""
    ray.init(address="auto")
    options: dict[str, Any] = {}
    if on:
        node = {each["NodeManagerAddress"]: each["NodeID"] for each in ray.nodes() if each["Alive"]}[on]
        options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(node, soft=False)
    ran = {}
    for name, runtime_env in runtime_envs.items():
        yield name
        own = {"runtime_env": runtime_env} if runtime_env else {}
        ran[name] = ray.get(whereabouts.options(**options, **own).remote(variables, imports))
    return ran
