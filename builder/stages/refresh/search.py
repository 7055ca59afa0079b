"""Finding the fewest upgrades to hold back. It knows nothing of images: `passes` builds and checks one."""

from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from itertools import combinations
from typing import TypeVar

T = TypeVar("T", bound=Hashable)

Test = Callable[[frozenset[T]], bool]


class OutOfTrialsError(Exception):
    """Raised by a test that may build no more images."""


def smallest_hold(
    upgrades: Sequence[T],
    passes: Test[T],
    suspects: Collection[T] = (),
    lost: Callable[[frozenset[T]], frozenset[T]] = frozenset,
) -> frozenset[T]:
    """The image fails with none of the upgrades held, and passes with all of them held.

    One culprit takes a bisection and one more trial; if it is the only suspect, just one trial.
    `lost` gives, with no trial, every upgrade that a hold costs: the resolver may take others back with it.
    """
    likely = [each for each in upgrades if each in suspects]
    ordered = [*likely, *(each for each in upgrades if each not in suspects)]
    best = _minimal(likely if likely and passes(frozenset(likely)) else ordered, passes)
    # From here on there is an answer, and it can only get better.
    with suppress(OutOfTrialsError):
        best = _fewest(ordered, best, passes)
        for held in [each for each in ordered if each in best]:
            for dragged in [each for each in ordered if each in lost(best) - best]:
                if lost(other := best - {held} | {dragged}) < lost(best) and passes(other):
                    best, held = other, dragged
    return best


def _minimal(pool: Sequence[T], enough: Test[T]) -> frozenset[T]:
    """A subset that is enough, and has no member to spare. The pool is enough, and nothing is not."""
    found: frozenset[T] = frozenset()
    while True:
        # The shortest start of the pool that is enough ends in a member that is needed.
        short, long = 0, len(pool)
        while long - short > 1:
            middle = (short + long) // 2
            short, long = (short, middle) if enough(found.union(pool[:middle])) else (middle, long)
        found, pool = found | {pool[short]}, pool[:short]
        if not pool or enough(found):
            return found


def _fewest(upgrades: Sequence[T], best: frozenset[T], passes: Test[T]) -> frozenset[T]:
    """If A breaks with B and with C, holding B and C has none to spare, yet holding A is better.

    Every hold that passes has a member of each set that fails together, so those sets bound its size.
    """
    if len(best) == 1:
        return best

    def fail_together(taken: frozenset[T]) -> bool:
        return not passes(frozenset(upgrades) - taken)

    order = sorted(upgrades, key=lambda each: each not in best)
    clashes = [frozenset([each]) for each in order[: len(best)] if fail_together(frozenset([each]))]
    while True:
        known = [each for each in order if any(each in clash for clash in clashes)]
        smaller = (frozenset(chosen) for size in range(len(best)) for chosen in combinations(known, size))
        guess = next((each for each in smaller if all(each & clash for clash in clashes)), None)
        if guess is None:
            return best
        if guess and passes(guess):
            return guess
        clashes.append(_minimal([each for each in order if each not in guess], fail_together))
