from builder.adapters.cache import Cache
from builder.model.building import BuildOptions
from builder.model.oci import digest_of
from builder.model.plan import Files
from builder.stages.build.records import cached_layers, remember_layers


def test_a_layer_that_an_earlier_release_cached_is_found_and_recorded_in_the_same_words(tmp_path):
    cache, step = Cache(tmp_path), Files(name="settings")
    digest = digest_of(b"layer")
    (cache.folder("blobs") / digest.removeprefix("sha256:")).write_bytes(b"layer")
    row = {"name": "settings", "stage": "settings", "key": step.key, "diff_id": digest, "digest": digest}
    row |= {"size": 5, "compression": "gzip"}
    cache.write_record("stages", f"{step.key}-gzip", [row])
    [layer] = cached_layers(cache, step, BuildOptions())
    assert (layer.step, layer.digest) == ("settings", digest)
    remember_layers(cache, [layer], "zstd")
    assert cache.read_record("stages", f"{step.key}-zstd") == [row]
