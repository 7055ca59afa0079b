"""Work that is done once, however many threads ask for it."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class Once:
    def __init__(self) -> None:
        self._results: dict[Hashable, Future[Any]] = {}

    def __call__(self, key: Hashable, work: Callable[[], T]) -> T:
        """The first caller with a key does the work; the others get its result, or its error."""
        mine: Future[T] = Future()
        future: Future[T] = self._results.setdefault(key, mine)
        if future is mine:
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
        return future.result()
