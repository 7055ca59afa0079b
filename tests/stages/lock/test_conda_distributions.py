import struct
import zipfile

import zstandard

from builder.stages.lock.conda import distributions
from tests.indexes import metadata, tarball


def test_a_small_package_with_zip64_fields_is_read(tmp_path):
    """conda-forge's requests 2.33.0 is one."""
    files = {"site-packages/Tool-1.0.dist-info/METADATA": metadata("Tool", "1.0", ["idna"])}
    with zipfile.ZipFile(path := tmp_path / "tool-1.0-0.conda", "w") as package:
        for part, members in {"pkg": files, "info": {"info/index.json": "{}"}}.items():
            content = zstandard.compress(tarball(members, compression=""))
            entry = zipfile.ZipInfo(f"{part}-tool-1.0-0.tar.zst")
            entry.extra = struct.pack("<HHQQ", 1, 16, len(content), len(content))
            package.writestr(entry, content)
    assert distributions._read(path) == {"tool==1.0": ["idna"]}
