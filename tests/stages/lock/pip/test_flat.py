"""Flat sources, which list files as pip's `--find-links` reads them."""

from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from builder.adapters.index import is_file_of
from builder.errors import InputError, RefusedError
from tests.indexes import FlatPage, project_files, sdist, sha256, wheel
from tests.servers import PASSWORD, USER


class Flat:
    def __init__(self, world, page):
        self.world, self.page = world, page

    def add(self, filename, content):
        if self.page:
            self.page.add_file(filename, content)
        else:
            self.world.write(f"wheels/{filename}", content)
        return sha256(content)

    def spec(self, *pip, below=""):
        url = self.page.listing if self.page else "wheels/"
        source = f'{{ name = "team", url = "{url}{below}", flat = true }}'
        return self.world.spec(*pip, more=f"[sources]\npip = [{source}]")


@pytest.fixture(params=["folder", "page"])
def flat(request, world):
    with FlatPage() as page:
        yield Flat(world, page if request.param == "page" else None)


def release(flat, *requires):
    lib = flat.add(*wheel("my-lib", "1+cu128", *requires))
    return lib, flat.add(*sdist("my-src", "1", project_files("my-src", "1", "my-lib", *requires)))


def hashes(lock):
    return tuple(pin.sha256 for pin in lock.main.pip if pin.source == "team")


def test_files_are_locked_by_hash_fetched_and_taken_again_when_they_change(world, flat):
    world.pypi.add("my-lib", "2")
    first = release(flat)
    assert hashes(flat.spec("my-src").lock()) == first
    assert not any(place in world.written() for place in ("127.0.0.1", str(world.root), "wheels/"))
    assert not world.pypi.asked_for("my-lib")
    assert world.is_settled()
    assert world.fetch_afresh()

    second = release(flat, "fastapi")
    if flat.page:
        with pytest.raises(RefusedError, match="wrong hash") as raised:
            world.fetch_afresh()
        assert "lock --upgrade-package my-" in raised.value.remedy
    else:
        assert "has changed in the source team" in world.refusal(RefusedError, check=True)
    lock = world.lock(upgrade_packages=["my-lib", "my-src"] if flat.page else [])
    assert (hashes(lock), "fastapi" in lock.main.versions()) == (second, True)
    assert world.fetch_afresh()


def test_a_conflict_says_that_the_source_hides_the_index(world, flat):
    world.pypi.add("my-lib", "2")
    release(flat)
    assert "my-lib comes only from the source team" in flat.spec("my-lib>=2").refusal(RefusedError)


@given(
    st.lists(st.from_regex(r"[A-Za-z][A-Za-z0-9]{0,4}", fullmatch=True), min_size=1, max_size=3),
    st.sampled_from("-_."),
    st.sampled_from(["1", "2.0rc1", "1!2.0+cu128"]),
)
def test_a_file_belongs_to_its_package_alone_however_the_name_is_spelt(words, mark, version):
    for filename in (f"{'_'.join(words)}-{version}-py3-none-any.whl", f"{mark.join(words)}-{version}.tar.gz"):
        assert is_file_of("-".join(words).lower(), filename)
        assert not is_file_of("-".join(words[:-1]), filename)
        assert not is_file_of("-".join(words), f"{filename}.metadata")


def test_a_wrong_place_is_named_with_its_line(flat):
    assert "app.toml:10: there is no " in flat.spec("my-lib", below="no").refusal(InputError)


def test_a_pages_login_is_used_and_stays_out_of_the_lock(world, monkeypatch):
    with FlatPage(private=True) as page:
        monkeypatch.setenv(
            "IMAGEBUILD_SOURCE_TEAM", page.listing.replace("://", f"://{USER}:{quote(PASSWORD, safe='')}@")
        )
        locked = release(flat := Flat(world, page))
        assert hashes(flat.spec("my-src").lock()) == locked
        assert quote(PASSWORD, safe="") not in world.written()
        assert world.fetch_afresh()
