# ruff: noqa: F811
import random

import pytest

from builder.adapters.archive import Entry, folder, symlink
from builder.errors import InputError, RefusedError
from builder.model import downloads as model
from builder.stages.build import seal
from builder.stages.build.app_layer import files_of
from tests.downloading import downloads, hard_link, hub, link, site, tar_of  # noqa: F401
from tests.surroundings import own_home  # noqa: F401

SYSTEM = [
    folder("usr/bin", 0o775),
    symlink("bin", "usr/bin"),
    Entry("etc/hosts"),
    symlink("opt/t/out", "/etc"),
]


@pytest.fixture
def lock_archive(downloads, site):
    def lock(entries, **keys):
        site.files["/tool.tgz"] = tar_of(entries, "w:gz")
        return downloads.lock({"url": f"{site.url}/tool.tgz", "unpack": True, "to": "/opt/t", **keys})[0]

    return lock


def test_files_are_the_users_and_existing_folders_stay_as_they_are(downloads, lock_archive):
    lock_archive(
        {"./top/bin": None, "top/bin/run": b"#!", "top/new/data": b"1", "top/l": link("/x")}, to="/", strip=1
    )
    (layer,) = downloads.layers(SYSTEM)
    assert {name: (h.mode, h.uid, h.gid) for name, (h, _) in downloads.read(layer).items()} == {
        "bin": (0o777, 0, 0),
        "usr": (0o755, 0, 0),
        "usr/bin": (0o775, 0, 0),
        "usr/bin/run": (0o755, 1000, 100),
        "new": (0o755, 1000, 100),
        "new/data": (0o644, 1000, 100),
        "l": (0o777, 1000, 100),
    }


@pytest.mark.parametrize(
    ("to", "path"), [("/bin", "usr/bin/tool"), ("/bin/x", "usr/bin/x"), ("/n/", "n/tool")]
)
def test_a_single_file_goes_into_a_folder(downloads, site, to, path):
    site.files["/tool"] = b"1"
    downloads.lock({"url": f"{site.url}/tool", "to": to, "executable": True})
    assert downloads.read(downloads.layers(SYSTEM)[0])[path][0].mode == 0o755


def test_a_link_in_the_image_cannot_lead_an_archive_out_of_its_folder(downloads, lock_archive):
    lock_archive({"out/hosts": b"1"})
    with pytest.raises(RefusedError, match=r"app.toml:5: .* out of /opt/t, to /etc/hosts"):
        downloads.layers(SYSTEM)


def test_paths_that_meet_after_strip_are_checked_again(lock_archive):
    with pytest.raises(RefusedError, match="both a folder and"):
        lock_archive({"a/x": link("/etc"), "b/x/hosts": b"1"}, strip=1)


def test_a_folder_cannot_replace_a_file(downloads, lock_archive):
    lock_archive({"a": b"1"}, to="/etc/hosts")
    with pytest.raises(InputError, match=r"app.toml:5: the download tool.tgz: /etc/hosts is a file"):
        downloads.layers(SYSTEM)


def test_a_large_archive_is_split_and_hard_links_stay_together(downloads, lock_archive, monkeypatch):
    monkeypatch.setattr(model, "PART_BYTES", 25_000)
    files = {name: name.encode() * 10_000 for name in "abcde"}
    assert lock_archive(files | {"same": hard_link("a"), "link": link("a")}).pin.parts == 3
    layers = downloads.layers()
    assert [layer.name for layer in layers] == [f"download-tool-tgz{end}" for end in ("", ".2", ".3")]
    names = [[name[6:] for name in downloads.read(layer)][2:] for layer in layers]
    assert names == [["a", "b", "same"], ["c", "d"], ["e", "link"]]
    assert downloads.read(layers[0])["opt/t/same"][0].islnk()
    cache = downloads.project.cache
    remembered = files_of(cache, layers)
    downloads.empty_cache()
    assert downloads.layers() == layers
    for record in (cache.root / "records/listings").iterdir():
        record.unlink()
    assert files_of(cache, layers).keys() == remembered.keys()


def test_a_large_model_is_split(downloads, hub, monkeypatch):
    monkeypatch.setattr(model, "PART_BYTES", 5_000)
    downloads.lock({"hf": "team/tiny"})
    assert len(downloads.layers()) == 2
    assert len(downloads.built()) == len(hub.files) + 1


def test_sealing_refuses_a_layer_past_the_limit(downloads, lock_archive, monkeypatch):
    monkeypatch.setattr(seal, "MAX_LAYER_BYTES", 5_000)
    lock_archive({"a": random.Random(0).randbytes(6_000)})
    with pytest.raises(RefusedError, match=r"app.toml:5: .* is larger than 5.0 kB"):
        downloads.layers()
