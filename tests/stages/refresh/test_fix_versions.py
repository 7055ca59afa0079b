import pytest
from hypothesis import given
from hypothesis import strategies as st

from builder.model.refreshing import Kind
from builder.stages.refresh.fixing.needs import Fixes


@pytest.mark.parametrize(
    ("kind", "affected", "fixed_in", "free", "not_free"),
    [
        (Kind.PIP, "1.26.5", "2.2.2 1.26.19", "1.26.19 1.27 2.2.2 3", "1.26.18 2.0 2.2.1"),
        (Kind.PIP, "2.0.0", "2.2.2 1.26.19", "2.2.2", "1.26.19 2.1"),
        (Kind.PIP, "2.0.0", "1.26.19", "", "2.0.1 3"),
        (Kind.CONDA, "3.11.4", "3.10.14 3.11.9 3.12.3 3.13.0a5", "3.11.10 3.12.3 3.13.0", "3.11.8 3.12.0"),
        (Kind.DEBIAN, "1:2.38.1-5+b1", "2.38.1-5+deb12u1", "2.38.1-5+deb12u2", "2.38.1-5 2.38.1-5~bpo1"),
    ],
)
def test_a_fix_covers_its_own_branch(kind, affected, fixed_in, free, not_free):
    fixes = Fixes.of(kind, affected, fixed_in.split())
    assert list(filter(fixes.admit, f"{free} {not_free}".split())) == free.split()


versions = st.lists(st.integers(0, 3), min_size=1, max_size=3).map(lambda each: ".".join(map(str, each)))


@given(st.sampled_from([Kind.PIP, Kind.CONDA]), versions, st.lists(versions, max_size=4))
def test_each_later_fix_is_admitted_and_the_affected_version_never(kind, affected, fixed_in):
    fixes = Fixes.of(kind, affected, fixed_in)
    assert all(map(fixes.admit, fixes.firsts))
    assert not fixes.admit(affected)
    assert fixes == Fixes.of(kind, affected, reversed(fixed_in))
