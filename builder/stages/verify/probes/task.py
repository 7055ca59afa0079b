"""Run a task, and tell where it ran."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any, Sequence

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
    runtime_env: dict[str, Any] | None = None,
    on: str | None = None,
    variables: Sequence[str] = (),
    imports: Sequence[str] = (),
) -> Any:
    """Run the task, on the node with the address `on` if that is given."""
    ray.init(address="auto")
    options: dict[str, Any] = {"runtime_env": runtime_env} if runtime_env else {}
    if on:
        node = {each["NodeManagerAddress"]: each["NodeID"] for each in ray.nodes() if each["Alive"]}[on]
        options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(node, soft=False)
    return ray.get(whereabouts.options(**options).remote(variables, imports))
