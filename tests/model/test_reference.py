import pytest
from hypothesis import given
from hypothesis import strategies as st

from builder.errors import InputError
from builder.model.reference import Reference

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("ray", ("docker.io", "library/ray", None, None)),
        ("team/ray:2.44", ("docker.io", "team/ray", "2.44", None)),
        ("index.docker.io/ray", ("docker.io", "library/ray", None, None)),
        ("localhost/ray", ("localhost", "ray", None, None)),
        ("localhost:5000", ("docker.io", "library/localhost", "5000", None)),
        ("[::1]:5000/a/b", ("[::1]:5000", "a/b", None, None)),
        (f"r.example.com:443/a__b/c--d:V1@{DIGEST}", ("r.example.com:443", "a__b/c--d", "V1", DIGEST)),
    ],
)
def test_a_reference_is_split_as_docker_splits_it(text, parts):
    found = Reference.parse(text)
    assert (found.registry, found.repository, found.tag, found.digest) == parts
    assert str(found) == text


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("r.example.com/Team/Ray", "r.example.com/team/ray"),
        ("https://r.example.com/ray", "scheme"),
        ("ray:", "tag"),
        ("ray:a b", "tag"),
        ("ray@sha256:abc", "64"),
        ("r.example.com/../ray", "like this"),
        ("r.example.com:99999/ray", "like this"),
        ("[:]/ray", "like this"),
        ("ray\n", "like this"),
        ("", "like this"),
    ],
)
def test_a_mistake_gets_its_own_remedy(text, remedy):
    with pytest.raises(InputError) as raised:
        Reference.parse(text)
    assert remedy in raised.value.remedy


@pytest.mark.parametrize("text", ["me:hunter2@r.example.com/ray", "me:hunter2/x@shared.example.com/ray"])
def test_a_password_is_not_repeated_in_the_error(text):
    with pytest.raises(InputError) as raised:
        Reference.parse(text)
    assert "hunter2" not in str(raised.value) + raised.value.remedy


def test_a_destination_cannot_have_a_digest():
    with pytest.raises(InputError, match="has a digest"):
        Reference.parse_destination(f"ray@{DIGEST}")


@given(st.text("ab1A.:/@-_ \n$", max_size=12))
def test_any_text_is_refused_or_kept_as_written(text):
    try:
        reference = Reference.parse(text)
    except InputError:
        return
    assert str(reference) == text
    assert not set(text) & set(" \n$")
