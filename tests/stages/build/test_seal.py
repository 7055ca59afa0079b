import io
import random
import tarfile
import zipfile

import pytest

from builder.adapters.archive import Entry, Inline
from builder.adapters.cache import Cache
from builder.adapters.packages import ZipMember
from builder.model.building import Compression
from builder.model.oci import digest_of
from builder.model.plan import Files
from builder.stages.build import seal

TEXT = b"".join(b"line %d\n" % (number * number) for number in range(300_000))


def sealed(folder, entries, compression=Compression.GZIP):
    blobs = Cache(folder).blobs
    layer = seal.Sealer(blobs, folder, compression).seal("layer", Files(name="step"), entries)
    with seal.opened(blobs, layer) as stream:
        plain = stream.read()
    packed = blobs.path(layer.digest).read_bytes()
    assert (digest_of(plain), digest_of(packed), len(packed)) == (layer.diff_id, layer.digest, layer.size)
    return layer, plain, packed


@pytest.mark.parametrize("cores", [1, 7])
@pytest.mark.parametrize(
    ("compression", "digest"),
    [(Compression.GZIP, "sha256:732f1199c38b084b"), (Compression.ZSTD, "sha256:02372a35f9f12bd2")],
)
def test_a_layers_digest_is_the_same_on_every_machine(tmp_path, monkeypatch, compression, digest, cores):
    """If the expected digest changes, SEAL_VERSION must be raised."""
    monkeypatch.setattr(seal, "_CORES", cores)
    monkeypatch.setattr(seal, "_CHUNKS_IN_FLIGHT", cores)
    layer, _, _ = sealed(tmp_path, [Entry("é" * 90 + "/text", Inline(TEXT))], compression)
    assert layer.digest.startswith(digest)


@pytest.mark.parametrize("data", [TEXT, bytes(9 << 20), random.Random(0).randbytes(3 << 20)], ids=len)
def test_a_wheels_large_file_is_not_compressed_again(tmp_path, data):
    with zipfile.ZipFile(tmp_path / "a.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.writestr("big", data)
    with zipfile.ZipFile(tmp_path / "a.whl") as wheel:
        member = ZipMember(wheel, wheel.getinfo("big"))
        _, plain, packed = sealed(tmp_path, [Entry("a/big", member), Entry("b", Inline(b"after"))])
    assert (tmp_path / "a.whl").read_bytes()[33 : 33 + member.info.compress_size] in packed
    with tarfile.open(fileobj=io.BytesIO(plain)) as tar:
        assert [tar.extractfile(name).read() for name in ("a/big", "b")] == [data, b"after"]


def test_a_damaged_file_in_a_wheel_never_reaches_a_layer(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.writestr("big", TEXT)
    with zipfile.ZipFile(tmp_path / "a.whl") as wheel:
        wheel.getinfo("big").CRC ^= 1
        with pytest.raises(zipfile.BadZipFile, match="big is damaged"):
            sealed(tmp_path, [Entry("big", ZipMember(wheel, wheel.getinfo("big")))])
