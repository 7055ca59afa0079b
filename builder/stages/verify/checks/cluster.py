"""A second container joins by the head's service name, and gets work in every env."""

import re

from builder.model.activation import read_variables
from builder.stages.verify.definitions import Failure, Note, check
from builder.stages.verify.host import LOGIN_BASH
from builder.stages.verify.node import Node
from builder.stages.verify.testbed import Testbed

# What differs between any two containers, and what a login shell sets only so that conda is found.
_NO_DIFFERENCE = re.compile(r"HOSTNAME|SHLVL|_|CONDA_(EXE|PYTHON_EXE|SHLVL)|_CONDA_(EXE|ROOT)|_CE_(M|CONDA)")


# The checks up to `rllib` use local folders, so they count on there being one node.
@check("cluster", position=110, needs=["node", "conda"], after=["rllib", "kuberay"], seconds=180, usually=8)
def test_a_worker_joins_and_runs_a_task_in_each_env(testbed: Testbed, note: Note) -> None:
    spare = testbed.take_spare_cluster()
    if spare and _is_like_our_own(testbed, spare[1]):
        _run_tasks(testbed, *spare)
    else:
        _run_tasks(testbed, testbed.head, testbed.worker)
    for node in reversed(spare or ()):
        testbed.stop_node(node)
    note(f"a worker joins, and runs a task in {', '.join(env.name for env in testbed.image.envs)}")


def _run_tasks(testbed: Testbed, head: Node, worker: Node) -> None:
    image, address = testbed.image, worker.pod.address
    runtime_envs = {env.name: None if env is image.main else {"conda": env.name} for env in image.envs}
    tasks = head.run_tasks("the worker cannot run a task in {use}", runtime_envs, on=address)
    for env in image.envs:
        ran = tasks[env.name]
        if (ran["address"], ran["prefix"]) != (address, env.prefix):
            detail = f"a task for {env.prefix} on {address} ran in {ran['prefix']} on {ran['address']}"
            raise Failure(detail, "read the worker's raylet logs")


def _is_like_our_own(testbed: Testbed, worker: Node) -> bool:
    """Whether the worker that `kuberay` started in a login shell proves as much as a new one would.

    The way to conda may differ, once the `conda` check has shown that Ray finds it without that shell.
    """
    if not testbed.entered_envs.issuperset(testbed.image.baked):
        return False
    surroundings = []
    for host in (testbed.pod.host(), worker.pod.host(LOGIN_BASH)):
        output = host.run("id; umask; ulimit -a; pwd; printf '\\0'; /usr/bin/env -0").stdout_bytes
        process, _, listing = output.partition(b"\0")
        variables = {
            name: text for name, text in read_variables(listing).items() if not _NO_DIFFERENCE.fullmatch(name)
        }
        path = [each for each in variables.pop("PATH", "").split(":") if not each.endswith("/condabin")]
        surroundings.append((process, path, variables))
    return surroundings[0] == surroundings[1]
