import io
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from builder.adapters.archive import Entry, Inline, arranged, read_tar, tar_stream
from builder.errors import RefusedError

names = st.text("aé -", min_size=1, max_size=120)
trees = st.dictionaries(st.lists(names, max_size=3).map(lambda parts: "/".join([*parts, "f"])), st.binary())


@given(trees, st.randoms())
def test_the_order_of_entries_does_not_reach_the_archive(tree, random):
    entries = [Entry(path, Inline(data), identity=data) for path, data in tree.items()]
    packed = b"".join(tar_stream(arranged(entries)))
    random.shuffle(entries)
    assert b"".join(tar_stream(arranged(entries))) == packed
    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        assert {m.name: tar.extractfile(m).read() for m in tar if not m.isdir()} == tree
        assert sum(member.size for member in tar) == sum(map(len, set(tree.values())))


@pytest.mark.parametrize("name", ["../outside", "/etc/passwd", "a/../../outside"])
def test_a_member_that_points_outside_its_folder_is_refused(tmp_path, name):
    (tmp_path / "a.tar").write_bytes(b"".join(tar_stream([Entry(name)])))
    with pytest.raises(RefusedError, match="points outside its folder"):
        read_tar(tmp_path / "a.tar", "a.deb")
