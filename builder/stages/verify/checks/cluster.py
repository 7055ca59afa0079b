"""A second container joins by the head's service name, and gets work in every env."""

from builder.stages.verify.definitions import Failure, Note, check
from builder.stages.verify.testbed import Testbed

# Ray may put an actor that needs no CPU on any node, and these checks count on there being one.
_ON_ONE_NODE = ["serve", "rllib", "dashboard"]


@check("cluster", position=110, needs=["node", "conda"], after=_ON_ONE_NODE, seconds=180, usually=14)
def test_a_worker_joins_and_runs_a_task_in_each_env(testbed: Testbed, note: Note) -> None:
    image, address = testbed.image, testbed.worker.pod.address
    for env in image.envs:
        runtime_env = None if env is image.main else {"conda": env.name}
        ran = testbed.head.run_task(f"the worker cannot run a task in {env.name}", runtime_env, on=address)
        if (ran["address"], ran["prefix"]) != (address, env.prefix):
            detail = f"a task for {env.prefix} on {address} ran in {ran['prefix']} on {ran['address']}"
            raise Failure(detail, "read the worker's raylet logs")
    note(f"a worker joins, and runs a task in {', '.join(env.name for env in image.envs)}")
