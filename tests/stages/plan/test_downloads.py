# ruff: noqa: F811
import pytest

from builder.model.downloads import downloads_of
from builder.model.lock import DownloadedFile, LockedDownload
from builder.model.plan import Step
from builder.stages.plan.downloads import download_steps
from tests.downloading import downloads  # noqa: F401
from tests.surroundings import own_home  # noqa: F401

BASE, DEBIAN, PACKAGES = Step(name="base"), Step(name="system"), Step(name="conda")


@pytest.fixture
def plan(downloads):
    def plan(*tables, size=50_000_000):
        downloads.write(*tables)
        facts = {"version": "1", "file": "file", "size": size, "sha256": "0" * 64}
        locked = [
            LockedDownload(kind=d.kind, files=[DownloadedFile(name=d.name, source=d.source, **facts)])
            for d in downloads_of(downloads.target.definition, downloads.locked.platform)
        ]
        downloads.locked = downloads.locked.model_copy(update={"downloads": locked})
        return download_steps(downloads.target, (BASE,), (DEBIAN,), (PACKAGES,))

    return plan


def url(to, name="Data.bin", **keys):
    return {"url": f"https://example.com/{name}", "to": to, **keys}


@pytest.mark.parametrize(
    ("to", "below"),
    [
        *((to, [BASE]) for to in ("/data", "/opt/", "/home/ray", "/home/ray/data", "/usr2", "/opt/python2")),
        *((to, [DEBIAN]) for to in ("/usr/share/x", "//etc/x", "/opt", "/tmp")),
        *((to, [DEBIAN, PACKAGES]) for to in ("/opt/python/share/x", "/opt/conda/x")),
    ],
)
def test_a_large_file_goes_low_unless_other_layers_have_its_folder(plan, to, below):
    low, high = plan(url(to))
    assert [list(step.below) for step in (low if below == [BASE] else high)] == [below]


def test_a_model_goes_low_at_any_size(plan):
    low, high = plan({"hf": "team/Tiny"}, url("/data"), size=1)
    assert [step.name for step in (*low, *high)] == ["download-tiny", "download-data-bin"]
    assert (len(low), low[0].to) == (1, "/opt/huggingface/hub/models--team--Tiny")


def test_overlapping_downloads_keep_their_order(plan):
    low, high = plan(
        url("/d", "a", unpack=True), url("/d/x", "b"), url("/opt", "c", unpack=True), url("/opt/x", "e")
    )
    assert [step.below for step in low] == [(BASE,), (BASE, low[0])]
    assert [step.below for step in high] == [(DEBIAN,), (DEBIAN, high[0])]


def test_names_and_keys_do_not_depend_on_position(plan):
    tables = [url("/a"), url("/b"), url("/c", "other"), url("/a")]
    keys = [{step.name: step.key for step in plan(*each)[0]} for each in (tables, tables[1:], tables[::-1])]
    assert keys[0] == keys[1] == keys[2]
    assert len(keys[0]) == 3


def test_whatever_shapes_the_bytes_changes_the_key(plan):
    variants = [
        {},
        {"to": "/b"},
        {"to": "/a/"},
        {"executable": True},
        {"unpack": True},
        {"unpack": True, "strip": 1},
    ]
    assert len({plan(url("/a") | keys)[0][0].key for keys in variants}) == len(variants)


def test_a_table_that_the_lock_lacks_is_skipped(downloads):
    downloads.write(url("/a"))
    assert download_steps(downloads.target, (), ()) == ([], [])
