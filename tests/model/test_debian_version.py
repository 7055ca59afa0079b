import subprocess

from hypothesis import example, given, settings
from hypothesis import strategies as st

from builder.model.debian_version import version_key
from tests.servers import program

VERSIONS = st.from_regex(r"([01]:)?[01][01a.+~]{0,3}(-[01a.+~]{1,3}){0,2}", fullmatch=True)


@settings(max_examples=100)
@given(VERSIONS, VERSIONS)
@example("1.0", "1.0-0")
@example("1.0-0~1", "1.0")
@example("2.35-0ubuntu3.9", "2.35-0ubuntu3.10")
@example("1:1", "2")
def test_versions_compare_as_they_do_for_dpkg(first, second):
    for one, other in ((first, second), (second, first)):
        is_lower = subprocess.run([program("dpkg"), "--compare-versions", one, "lt", other]).returncode == 0
        assert (version_key(one) < version_key(other)) == is_lower
