import hashlib

from builder.adapters.cache import Cache


def test_a_damaged_file_is_dropped(tmp_path):
    store, sha256 = Cache(tmp_path).files, hashlib.sha256(b"whole").hexdigest()
    (tmp_path / "new").write_bytes(b"whole")
    path = store.adopt(tmp_path / "new", sha256)
    assert store.has(sha256)
    path.write_bytes(b"wrong")
    assert not store.has(sha256)
    assert not path.exists()


def test_a_damaged_record_reads_as_absent(tmp_path):
    cache = Cache(tmp_path)
    cache.write_record("stages", "key", [1])
    assert cache.read_record("stages", "key") == [1]
    path = tmp_path / "records/stages/key"
    path.write_text(path.read_text().replace("[1]", "[2]"))
    assert cache.read_record("stages", "key") is None


def test_scratch_folders_of_dead_processes_are_swept_and_live_ones_kept(tmp_path):
    cache = Cache(tmp_path)
    (tmp_path / "scratch/dead").mkdir(parents=True)
    with cache.scratch() as first, cache.scratch() as second:
        assert set((tmp_path / "scratch").iterdir()) == {first, second}
    assert not any((tmp_path / "scratch").iterdir())
