"""A real breakage: aiohttp 3.12.7 kills Ray 2.20's dashboard agent, and the raylet blames grpcio."""

import math
from datetime import date

import pytest

from builder import pipeline
from builder.model.refreshing import RefreshOptions
from builder.project import Project, Selection
from builder.stages.verify import advice

SPEC = """
python = "3.10"

[ray]
version = "2.20.0"
allow = ["aiohttp-event-loop"]
"""


@pytest.mark.slow
@pytest.mark.engine
@pytest.mark.online
def test_aiohttp_alone_is_held_and_later_let_go(tmp_path, imagebuild, monkeypatch):
    def refresh(day):
        return pipeline.refresh(Project(tmp_path), Selection(), RefreshOptions(day))[0]

    # `allow` keeps the table from the lock, and this keeps it from the diagnosis.
    monkeypatch.setattr(advice, "known_incompatibilities", tuple)
    (tmp_path / "images").mkdir()
    (tmp_path / "images/old.toml").write_text(SPEC)
    imagebuild(tmp_path, "lock", "--as-of", "2025-05-25").ok()

    report = refresh(date(2025, 6, 2))
    (hold,) = report.held_back
    assert (hold.package, hold.version, hold.check) == ("aiohttp", "3.12.7", "node")
    assert "no running event loop" in hold.error
    upgraded = {change.package for change in report.changed}
    assert "grpcio" in upgraded
    assert "aiohttp" not in upgraded
    assert report.builds <= math.log2(len(upgraded) + 1) + 4

    report = refresh(date(2025, 7, 1))
    assert (report.held_back, report.lifted) == ([], [hold])
    assert "3.12.13" in [change.new for change in report.changed if change.package == "aiohttp"]
