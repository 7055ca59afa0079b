"""A program that was written against a release keeps working. Adding passes; removing or renaming fails."""

import pytest

from tests.released.public import public_facts
from tests.released.releases import RELEASES


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_all_that_a_release_offered_is_still_there(release):
    released = (release / "public.txt").read_text(encoding="utf-8").splitlines()
    assert sorted(set(released) - set(public_facts(released))) == []
