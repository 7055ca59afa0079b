import pytest

from builder.model.lock import Lock
from builder.model.lock_diff import changed_pins
from tests.released.releases import RELEASES

TEXT = (RELEASES[0] / "project/lockfiles/full/linux-amd64/lock.json").read_text()
LOCK = Lock.model_validate_json(TEXT)


def test_parts_have_the_names_that_reports_and_sboms_give_them():
    assert list(dict.fromkeys(str(key.part) for key in LOCK.pins())) == [
        *("debian", "conda program", "installer"),
        *("main conda", "main pip", "main build of compiled", "scoring conda", "scoring pip"),
    ]


def test_against_no_lock_every_pin_is_new_and_against_itself_none():
    assert {(each.part, each.name): each.new for each in changed_pins(None, LOCK)} == LOCK.pins()
    assert changed_pins(LOCK, LOCK) == []


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ('"version": "3.1"', '"version": "3.2"', [("main pip", "acme-tools", "3.1", "3.2")]),
        (
            '"name": "backendlib"',
            '"name": "other"',
            [
                ("main build of compiled", "backendlib", "1.0", None),
                ("main build of compiled", "other", None, "1.0"),
            ],
        ),
        (LOCK.installer.sha256, "0" * 64, [("installer", "micromamba", "2.0.0", "2.0.0")]),
    ],
    ids=["version", "name", "hash"],
)
def test_each_difference_is_found_in_its_part(old, new, changed):
    found = changed_pins(LOCK, Lock.model_validate_json(TEXT.replace(old, new)))
    assert [(str(each.part), each.name, *each.versions) for each in found] == changed
