import math
from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from builder.stages.refresh.search import OutOfTrialsError, smallest_hold


class Image:
    """It fails when every upgrade of some clash is taken."""

    def __init__(self, clashes, limit=math.inf):
        self.clashes, self.limit, self.tried = clashes, limit, set()

    def passes(self, held):
        if held not in self.tried and len(self.tried) >= self.limit:
            raise OutOfTrialsError
        self.tried.add(held)
        return self.works(held)

    def works(self, held):
        return all(clash & held for clash in self.clashes)


@st.composite
def breakages(draw):
    upgrades = draw(st.permutations(range(draw(st.integers(1, 10)))))
    some = st.frozensets(st.sampled_from(upgrades), min_size=1, max_size=3)
    return upgrades, draw(st.lists(some, min_size=1, max_size=4)), draw(some | st.just(frozenset()))


@given(breakages())
def test_the_hold_passes_and_no_smaller_one_does_whoever_is_suspected(breakage):
    upgrades, clashes, suspects = breakage
    image = Image(clashes)
    held = smallest_hold(upgrades, image.passes, suspects)
    assert image.works(held)
    assert not any(image.works(frozenset(fewer)) for fewer in combinations(upgrades, len(held) - 1))


@given(st.integers(1, 500).flatmap(lambda count: st.tuples(st.just(count), st.integers(0, count - 1))))
def test_one_culprit_takes_no_more_than_log2_plus_4_builds(case):
    count, culprit = case
    image = Image([{culprit}])
    assert smallest_hold(range(count), image.passes) == {culprit}
    # The upgraded lock and the old one are built before the search.
    assert len(image.tried) + 2 <= math.log2(count) + 4


def test_a_suspect_that_is_the_culprit_takes_one_trial():
    image = Image([{17}])
    assert smallest_hold(range(40), image.passes, suspects={17}) == {17}
    assert len(image.tried) == 1


def test_a_package_that_breaks_with_two_others_is_held_in_their_place():
    image = Image([{"a", "z"}, {"b", "z"}])
    assert smallest_hold("abcz", image.passes) == {"z"}


def test_a_package_that_only_drags_the_culprit_back_is_not_held():
    def lost(held):
        return held | {"culprit"} if "user" in held else held

    held = smallest_hold(["user", "other", "culprit"], lambda held: "culprit" in lost(held), lost=lost)
    assert held == {"culprit"}


@given(breakages(), st.integers(0, 12))
def test_running_out_of_trials_gives_a_hold_that_passes_or_none(breakage, limit):
    upgrades, clashes, suspects = breakage
    image = Image(clashes, limit)
    try:
        assert image.works(smallest_hold(upgrades, image.passes, suspects))
    except OutOfTrialsError:
        assert len(image.tried) == limit
