import codecs
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from builder.adapters.files import MAX_TEXT_BYTES, decode, read_text
from builder.errors import InputError


@given(st.text(st.characters(codec="utf-8")), st.sampled_from(["utf-8", "utf-16-le", "utf-16-be"]))
def test_text_with_a_byte_order_mark_comes_back_with_its_codec(text, codec):
    assert decode(f"\ufeff{text}".encode(codec), Path("file")) == (text, codec)


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_as_a_clean_one(tmp_path, codec):
    (path := tmp_path / "file").write_bytes("é\r\nb\r\n".encode(codec))
    assert read_text(path) == "é\nb\n"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a\né".encode("latin-1"), "file:2: the file is not UTF-8"),
        (codecs.BOM_UTF8 + b"a\n\n\xe9", "file:3: the file is not UTF-8"),
        ("a".encode("utf-16-le"), "it holds NULs"),
        (b" " * (MAX_TEXT_BYTES + 1), "larger than 16 MB"),
    ],
    ids=["Latin-1", "after a mark", "UTF-16 without a mark", "too large"],
)
def test_what_is_not_such_text_is_refused(tmp_path, data, message):
    (path := tmp_path / "file").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_text(path)
