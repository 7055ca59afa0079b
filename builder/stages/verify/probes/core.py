"""Use Ray Core as its getting-started guide does."""

from __future__ import annotations

import asyncio
import importlib.util
import sys
from typing import Any, Iterator

import ray
from imagebuild_probes import expect
from ray.util.placement_group import placement_group, remove_placement_group


@ray.remote(max_retries=0)
def call(function: Any, *arguments: Any) -> Any:
    return function(*arguments)


@ray.remote(max_retries=0, num_returns="streaming")
def count_to(end: int) -> Iterator[int]:
    for number in range(end):  # noqa: UP028 (Ray sends values in, which a range cannot take)
        yield number


class Counter:
    total = 0

    def add(self, number: int) -> int:
        self.total += number
        return self.total

    def wait_in_a_loop(self) -> str:
        return asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, "done"))


class Gate:
    def __init__(self) -> None:
        self.opened = asyncio.Event()

    async def wait(self) -> bool:
        return await self.opened.wait()

    async def open(self) -> None:
        self.opened.set()


def main() -> Iterator[str]:
    ray.init(address="auto")
    counter = ray.remote(Counter).options(name="imagebuild-counter").remote()
    gate = ray.remote(Gate).remote()

    yield "chained tasks"
    expect(ray.get(call.remote(abs, call.remote(min, -3, 5))), 3)
    expect([ray.get(each) for each in count_to.remote(3)], [0, 1, 2])

    yield "a task's exception"
    try:
        raised = ray.get(call.remote(divmod, 1, 0))
    except ZeroDivisionError as error:
        raised = isinstance(error, ray.exceptions.RayTaskError)
    expect(raised, True)

    yield "large objects"
    expect(ray.get(call.remote(bytes.count, ray.put(b"ab" * 10_000_000), b"b")), 10_000_000)
    if importlib.util.find_spec("numpy"):
        import numpy

        expect(ray.get(call.remote(numpy.add, ray.put(numpy.ones((1000, 1000))), 1)).sum(), 2_000_000)

    yield "a placement group"
    group = placement_group([{"CPU": 1}])
    ray.get(group.ready())
    remove_placement_group(group)

    yield "a plain actor"
    ray.get(counter.add.remote(40))
    by_name = ray.get_actor("imagebuild-counter")
    expect(ray.get(by_name.add.remote(2)), 42)

    yield "an async actor"
    expect(ray.get([gate.wait.remote(), gate.open.remote()]), [True, None])

    # From 3.14, Python itself no longer makes a loop on demand.
    if sys.version_info < (3, 14):
        yield "asyncio in a plain actor"
        expect(ray.get(counter.wait_in_a_loop.remote()), "done")
