import pytest
from hypothesis import given
from hypothesis import strategies as st

from builder.model.conda_constraints import CondaLimit, as_pip


@pytest.mark.parametrize(
    ("constraint", "admitted", "excluded"),
    [
        ("==1.6", "1.6.0", "1.6.2"),
        ("==1.6.*", "1.6.2", "1.60"),
        ("!=1.6.*", "1.7", "1.6.2"),
        ("~=1.6", "1.10", "2.0"),
        ("<1.7", "1.6", "1.7rc1"),
        ("<3", "1.1.1w", "3.0.0"),
        (">=1.1.1", "1.1.1w", "1.0.2u"),
        (">=9,<10", "9e", "8d"),
        ("<=2.4.1", "2.4_1", "2.4_2"),
        ("===1.1.1w", "1.1.1w", "1.1.1v"),
    ],
)
def test_an_operator_means_what_it_means_to_pip(constraint, admitted, excluded):
    limit = CondaLimit(f"tool{constraint}", "a test")
    assert limit.admits(admitted)
    assert not limit.admits(excluded)


@given(st.text("0123456789._!+abzrc", min_size=1, max_size=12))
def test_any_conda_version_can_be_compared(version):
    assert CondaLimit(f"tool=={as_pip(version)}", "a test").admits(version)
