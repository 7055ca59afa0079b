"""A cached layer is found by its step's key, so other bytes must never come out under the same key."""

import json
from dataclasses import replace

import pytest

from builder.model import plan
from tests.released.layer_format import (
    RECORD,
    SHAPES_LAYERS,
    SOURCE,
    changed,
    code_hashes,
    sample_digests,
    without_prose,
)

RECORDED = json.loads(RECORD.read_bytes())


def test_the_record_is_of_this_seal_version():
    assert RECORDED["seal_version"] == plan.SEAL_VERSION, "Run make layer-format."


def test_the_code_that_shapes_layers_is_as_recorded():
    assert changed(RECORDED["code"], code_hashes()) == [], (
        "Raise SEAL_VERSION in builder/model/plan.py, unless make demo gives the same digest as before "
        "with an empty cache. Then run make layer-format."
    )


def test_the_sample_layers_have_the_recorded_bytes(tmp_path):
    assert changed(RECORDED["samples"], sample_digests(tmp_path)) == [], (
        "Raise SEAL_VERSION in builder/model/plan.py, and run make layer-format."
    )


def test_another_seal_version_gives_a_step_another_key(monkeypatch):
    step = plan.Files(name="settings")
    before = step.key
    monkeypatch.setattr(plan, "SEAL_VERSION", "next")
    assert replace(step).key != before


@pytest.mark.parametrize("pattern", SHAPES_LAYERS)
def test_no_watched_file_has_moved_away(pattern):
    assert list(SOURCE.glob(pattern))


def test_only_a_change_to_code_counts():
    assert without_prose('"""Why."""\n\n# Why.\nmode = "#1"  # Why.\n') == 'mode = "#1"'
