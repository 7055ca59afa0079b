"""The peak memory of locking and sealing the largest downloads. Run with -s to see the figures."""

import shutil
import subprocess
import sys
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from builder.adapters.members import MAX_ENTRIES
from tests.surroundings import own_home  # noqa: F401

pytestmark = pytest.mark.slow

MEASURE = """
import sys
from pathlib import Path
from tests.downloading import Downloads

downloads = Downloads(Path(sys.argv[1]))
if sys.argv[2] == "lock":
    downloads.lock({"url": sys.argv[3], "to": "/data", "unpack": True})
    (downloads.root / "lock").write_text(downloads.locked.to_json())
else:
    downloads.locked = downloads.locked.model_validate_json((downloads.root / "lock").read_text())
    assert len(downloads.layers()) == downloads.files[0].parts
status = Path("/proc/self/status").read_text()
print(int(status.partition("VmHWM:")[2].split()[0]) * 1024 // 10**6)
"""


def twenty_gigabytes(path):
    if shutil.disk_usage(path.parent).free < 45e9:
        pytest.skip("the disk has too little room for a download of 20 GB")
    with path.open("wb") as file:
        for number in range(5):
            header = tarfile.TarInfo(f"shard-{number}")
            header.size = 4_000_000_000
            file.write(header.tobuf())
            file.seek(header.size, 1)
        file.write(bytes(1024))


def longest_names():
    return (f"{'folder' * 7}/{number % 100:02}/{number:053}" for number in range(MAX_ENTRIES - 101))


def fullest_tar(path):
    with tarfile.open(path, "w:gz", compresslevel=1) as tar:
        for name in longest_names():
            tar.addfile(tarfile.TarInfo(name))


def fullest_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        for name in longest_names():
            archive.writestr(name, name)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
@pytest.mark.parametrize("write", [twenty_gigabytes, fullest_tar, fullest_zip])
def test_memory_stays_under_400_mb(tmp_path, write):
    write(tmp_path / "archive")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = [sys.executable, "-c", MEASURE, tmp_path / "project"]
        url = f"http://127.0.0.1:{server.server_port}/archive"
        try:
            peaks = {step: int(subprocess.check_output([*command, step, url])) for step in ("lock", "seal")}
        finally:
            server.shutdown()
            shutil.rmtree(tmp_path)
    print(f"{write.__name__}: {peaks} MB")
    assert max(peaks.values()) < 400
