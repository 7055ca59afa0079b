import bz2
import gzip
import io
import lzma
import stat
import struct
import tarfile
import zipfile
import zlib
from contextlib import suppress

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from builder.adapters import members, unpack
from builder.adapters.archive import parents
from builder.errors import ImagebuildError, InputError, RefusedError
from tests.downloading import hard_link, link, tar_of

PACKERS = [bytes, gzip.compress, bz2.compress, lzma.compress, zstandard.compress]


def zip_of(entries, method=zipfile.ZIP_DEFLATED, system=3):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, value in entries.items():
            info = zipfile.ZipInfo(name)
            is_file = isinstance(value, bytes)
            info.external_attr = (stat.S_IFREG | 0o644 if is_file else stat.S_IFLNK | 0o777) << 16
            info.create_system = system
            archive.writestr(info, value if is_file else value[1], method)
    return data.getvalue()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archives")

    def read(content):
        """Check the archive as `lock` does, and then read it as `build` does."""
        (folder / "archive").write_bytes(content)
        with unpack.unpacked(folder / "archive", None):
            pass
        with unpack.unpacked(folder / "archive", folder / "spool") as found:
            return {
                m.path: b"".join(m.content.chunks()) if m.content else link(m.link) if m.link else None
                for m in found
            }

    return read


NAMES = st.text("abé .", min_size=1, max_size=70).filter(lambda name: name.strip("."))
FILES = st.dictionaries(NAMES.map("top/{}".format), st.binary(max_size=1500) | NAMES.map(link), min_size=1)


@given(FILES, st.sampled_from([*PACKERS, None]))
def test_every_format_gives_back_what_was_packed(read, files, pack):
    assert read(pack(tar_of(files)) if pack else zip_of(files)) == {"top": None} | files


PATHS = st.lists(st.sampled_from(["a", "a", "b", "b", "c", ".", "..", ""]), min_size=1, max_size=3).map(
    "/".join
)


@settings(max_examples=400)
@given(
    st.lists(st.tuples(PATHS, st.none() | st.just(b"x") | PATHS.map(link) | PATHS.map(hard_link)), max_size=4)
)
def test_whatever_is_accepted_lies_in_real_folders_below_the_top(read, entries):
    with suppress(ImagebuildError):
        found = read(tar_of(entries))
        for path in found:
            assert {"", ".", ".."}.isdisjoint(path.split("/"))
            assert all(found[parent] is None for parent in parents(path))


@settings(max_examples=400)
@given(st.sampled_from([*PACKERS, None]), st.integers(0, 3000), st.integers(0, 255), st.booleans())
def test_damage_never_gives_a_traceback(read, pack, place, byte, cut):
    files = {"é" * 60: b"text" * 50, "link": link("a")}
    data = bytearray(pack(tar_of(files)) if pack else zip_of(files))
    place %= len(data)
    data[place : None if cut else place + 1] = [byte]
    with suppress(ImagebuildError):
        read(bytes(data))


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"/etc/a": b""}, "points outside"),
        ({"a/../../b": b""}, "points outside"),
        ({"a": link("/etc"), "a/b": b""}, "through a link"),
        ({"a/b": b"", "a": link("/etc")}, "both a folder and"),
        ({".": link("/etc")}, "both a folder and"),
        ({"a/.wh.b": b""}, "deletes a file"),
        ({"a/" * 101 + "b": b""}, "too deep"),
        ({"a" * 256: b""}, "too long"),
        ({"a": link("")}, "no valid target"),
    ],
)
@pytest.mark.parametrize("pack", [tar_of, zip_of])
def test_an_unsafe_name_is_refused(read, pack, entries, cause):
    with pytest.raises(RefusedError, match=cause):
        read(pack(entries))


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (hard_link("/etc/hosts"), "hard link to a file outside"),
        (hard_link("../b"), "hard link to a file outside"),
        (hard_link("absent"), "hard link to a file outside"),
        ((tarfile.CHRTYPE, ""), "device"),
        ((tarfile.GNUTYPE_SPARSE, ""), "sparse"),
    ],
)
def test_a_special_entry_is_refused(read, entry, cause):
    with pytest.raises(RefusedError, match=cause):
        read(tar_of({"a": entry}))


def test_a_zip_from_windows_has_folders(read):
    assert read(zip_of({"a\\b": b"1"}, system=0)) == {"a": None, "a/b": b"1"}
    with pytest.raises(RefusedError, match="points outside"):
        read(zip_of({"..\\b": b"1"}, system=0))


def test_a_zip_that_cannot_be_read_safely_is_refused(read):
    data = bytearray(zip_of({"a": b"1"}))
    data[data.index(b"PK\1\2") + 8] |= 1
    with pytest.raises(InputError, match="is encrypted"):
        read(data)
    with pytest.raises(InputError, match="not compressed with deflate"):
        read(zip_of({"a": b"1"}, zipfile.ZIP_BZIP2))


def test_a_zip_cannot_hide_data_behind_a_small_size(read):
    data = bytearray(zip_of({"a": bytes(3_000_000)}))
    struct.pack_into("<I", data, data.index(b"PK\1\2") + 16, zlib.crc32(bytes(10)))
    struct.pack_into("<I", data, data.index(b"PK\1\2") + 24, 10)
    with pytest.raises(InputError, match="the size that it states"):
        read(data)


def test_a_damaged_archive_is_not_taken_for_a_shorter_one(read):
    plain = tar_of({"a": b"1", "b": bytes(600)})
    for data in (plain[:1030] + b"x" + plain[1031:], plain[:1600], gzip.compress(plain)[:-8] + bytes(8)):
        with pytest.raises(InputError, match="damaged"):
            read(data)


@pytest.mark.parametrize(
    ("kind", "cause"), [(tarfile.REGTYPE, "more than 1.0 GB"), (tarfile.XHDTYPE, "too large")]
)
def test_a_bomb_is_refused_by_its_header_alone(read, kind, cause):
    header = tarfile.TarInfo("bomb")
    header.type, header.size = kind, 2_000_000_000
    with pytest.raises(ImagebuildError, match=cause):
        read(gzip.compress(header.tobuf()))


@pytest.mark.parametrize("pack", [lambda files: gzip.compress(tar_of(files)), zip_of])
def test_the_limits_count_the_whole_archive(read, monkeypatch, pack):
    monkeypatch.setattr(unpack, "ALWAYS_ALLOWED_BYTES", 1_500_000)
    with pytest.raises(RefusedError, match="unpacks to more than"):
        read(pack({"a": bytes(1_000_000), "b": bytes(1_000_000)}))
    monkeypatch.setattr(members, "MAX_ENTRIES", 5)
    assert len(read(pack(dict.fromkeys("abcde", b"")))) == 5
    for names in ("abcdef", ["a/b/c/d/e/f"]):
        with pytest.raises(RefusedError, match="more than 5 entries"):
            read(pack(dict.fromkeys(names, b"")))
