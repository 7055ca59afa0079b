"""Finds the fewest upgrades to hold back. The caller's `passes` builds and checks each image."""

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
    """The smallest set of upgrades to hold. The image must fail with none held, and pass with all held.

    One culprit takes a bisection and one more trial, or just one trial if it is the only suspect.
    `lost` returns every upgrade that a hold undoes, since the resolver may revert others with it.
    """
    likely = [each for each in upgrades if each in suspects]
    ordered = [*likely, *(each for each in upgrades if each not in suspects)]
    best = _minimal(likely if likely and passes(frozenset(likely)) else ordered, passes)
    # `best` already passes, so keep it if the trials run out while improving it.
    with suppress(OutOfTrialsError):
        best = _fewest(ordered, best, passes)
        for held in [each for each in ordered if each in best]:
            for reverted in [each for each in ordered if each in lost(best) - best]:
                if lost(other := best - {held} | {reverted}) < lost(best) and passes(other):
                    best, held = other, reverted
    return best


def _minimal(pool: Sequence[T], enough: Test[T]) -> frozenset[T]:
    """A minimal subset for which `enough` holds. It must hold for the pool, but not the empty set."""
    found: frozenset[T] = frozenset()
    while True:
        # Bisect for the shortest prefix that is enough. Its last member is needed.
        short, long = 0, len(pool)
        while long - short > 1:
            middle = (short + long) // 2
            short, long = (short, middle) if enough(found.union(pool[:middle])) else (middle, long)
        found, pool = found | {pool[short]}, pool[:short]
        if not pool or enough(found):
            return found


def _fewest(upgrades: Sequence[T], best: frozenset[T], passes: Test[T]) -> frozenset[T]:
    """Look for a smaller hold. If A breaks with B and with C, {B, C} is minimal, but {A} is smaller.

    A passing hold has a member of every set that fails together, so only such holds are tried.
    """
    if len(best) == 1:
        return best

    def fail_together(taken: frozenset[T]) -> bool:
        return not passes(frozenset(upgrades) - taken)

    order = sorted(upgrades, key=lambda each: each not in best)
    clashes = [frozenset([each]) for each in order[: len(best)] if fail_together(frozenset([each]))]
    # These fail alone, so every hold has them. A follower's pins can make them too many to combine.
    certain = frozenset[T]().union(*clashes)
    while True:
        known = [each for each in order if each not in certain and any(each in clash for clash in clashes)]
        sizes = range(len(best) - len(certain))
        smaller = (certain.union(chosen) for size in sizes for chosen in combinations(known, size))
        guess = next((each for each in smaller if all(each & clash for clash in clashes)), None)
        if guess is None:
            return best
        if guess and passes(guess):
            return guess
        clashes.append(_minimal([each for each in order if each not in guess], fail_together))
