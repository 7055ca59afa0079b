import tomllib

import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from builder.formats.toml_lines import toml_lines

awkward = st.text("ab.=#[]{},'\"\\ \n", max_size=6)
values = st.recursive(
    awkward | st.booleans() | st.integers(0, 9) | st.datetimes(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(awkward, inner, max_size=3),
    max_leaves=10,
)


def paths(value, at=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield (*at, key)
        yield from paths(child, (*at, key))


@given(st.dictionaries(awkward, values, max_size=4))
def test_every_key_and_item_of_any_document_has_a_line(document):
    text = tomlkit.dumps(document)
    assert set(toml_lines(text)) == set(paths(tomllib.loads(text)))


def test_lines_are_right_after_long_strings_comments_and_repeated_tables():
    text = '''\
a = """
b = "no key" ""\\"
"""
[[t]] # [u]
x . "y.z" = [
  1979-05-27 07:32:00, # ]
  { k = '#' },
]
[[t]]
[t.inner]
k = 1
'''
    lines = toml_lines(text)
    assert ("b",) not in lines
    assert [lines["t", 0], lines["t", 0, "x", "y.z", 0], lines["t", 0, "x", "y.z", 1, "k"]] == [4, 6, 7]
    assert [lines["t", 1], lines["t", 1, "inner", "k"]] == [9, 11]
