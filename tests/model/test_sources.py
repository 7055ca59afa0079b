from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from builder.errors import InputError, Origin
from builder.model.sources import Direct, is_direct

HERE = Origin(Path("app.toml"), 1)


@pytest.mark.parametrize(
    ("url", "parts"),
    [
        ("git+ssh://git@example.com/lib.git", ("git", "ssh://git@example.com/lib.git", "", "")),
        (
            "git+https://example.com/lib@fix/a#subdirectory=py",
            ("git", "https://example.com/lib", "fix/a", "py"),
        ),
        ("https://example.com/lib-1.zip#egg=lib", ("url", "https://example.com/lib-1.zip", "", "")),
        ("file:///wheels/lib-1.zip", ("file", "file:///wheels/lib-1.zip", "", "")),
    ],
)
def test_an_address_is_taken_apart(url, parts):
    direct = Direct.of(f"Lib[extra] @ {url} ; python_version > '3'", HERE)
    assert (direct.name, direct.kind, direct.address, direct.ref, direct.subdirectory) == ("lib", *parts)
    assert is_direct(direct.source)


@pytest.mark.parametrize("url", ["hg+https://example.com/lib", "ftp://example.com/lib-1.zip"])
def test_other_kinds_of_address_are_refused(url):
    with pytest.raises(InputError, match=r"app\.toml:1: cannot lock lib"):
        Direct.of(f"lib @ {url}", HERE)


@given(st.sampled_from(["https", "git+https"]), st.text(), st.text())
def test_a_sources_name_does_not_depend_on_the_login(scheme, user, password):
    login = f"{quote(user, safe='')}:{quote(password, safe='')}@"
    plain, private = (Direct.of(f"lib @ {scheme}://{who}example.com/lib-1.zip", HERE) for who in ("", login))
    assert plain.source == private.source
