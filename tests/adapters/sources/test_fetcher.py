import hashlib
import random
import subprocess
import sys
import threading
from urllib.parse import unquote

import pytest

from builder import progress
from builder.adapters.download import bytes_begun
from builder.adapters.settings import load_settings
from builder.adapters.sources.fetcher import Fetcher
from builder.errors import RefusedError, SurroundingsError
from builder.model.lock import CondaPackage, DebianPackage, PipPackage
from builder.project import Project
from tests.servers import Reply, Server, file_reply, wait_until
from tests.surroundings import own_home  # noqa: F401

CONTENT = random.Random(0).randbytes(1_000_000)


def locked(kind, source, file, content, **more):
    sha256 = hashlib.sha256(content).hexdigest()
    return kind(name="lib", version="1", source=source, file=file, size=len(content), sha256=sha256, **more)


LARGE = locked(CondaPackage, "conda-forge", "noarch/lib-1-0.conda", CONTENT)
DEB = locked(DebianPackage, "debian-security", "pool/main/l/lib_1+deb12u1_all.deb", b"deb", group="apt")
WHEEL = locked(PipPackage, "pytorch-cpu", "lib-1+cpu-py3-none-any.whl", b"wheel")


@pytest.fixture
def mirror(monkeypatch):
    def respond(request):
        content = server.files.get(unquote(request.path))
        return Reply(404) if content is None else file_reply(request, content)

    with Server(respond) as server:
        server.files = {
            f"/conda/conda-forge/{LARGE.file}": CONTENT,
            f"/debian-security/{DEB.file}": b"deb",
            "/torch/cpu/lib/": f'<a href="/elsewhere/1">{WHEEL.file}</a>'.encode(),
            "/elsewhere/1": b"wheel",
        }
        for kind in ("conda", "debian", "torch"):
            monkeypatch.setenv(f"IMAGEBUILD_{kind.upper()}_MIRROR", f"{server.url}/{kind}")
        yield server


def fetch(*files, **options):
    return Fetcher(load_settings()).fetch(files, **options)


def fetch_in_a_process(first=""):
    script = f"""{first}
from builder.model.lock import CondaPackage
from builder.adapters.settings import load_settings
from builder.adapters.sources.fetcher import Fetcher
print(Fetcher(load_settings()).fetch([{LARGE!r}]))"""
    return subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def is_cached():
    return Project().cache.files.verify(LARGE.sha256)


def test_each_kind_of_file_is_found_at_its_source_and_fetched_once(mirror):
    assert fetch(LARGE, DEB, WHEEL, DEB) == len(CONTENT) + 8
    assert Project().cache.files.path(WHEEL.sha256).read_bytes() == b"wheel"
    mirror.requests.clear()
    assert fetch(LARGE, DEB, WHEEL) == fetch(LARGE, offline=True) == 0
    assert mirror.requests == []


def test_a_full_cache_costs_no_network_library(mirror):
    fetch(LARGE)
    assert fetch_in_a_process("import sys; sys.modules['requests'] = None").communicate() == ("0\n", "")


def test_files_are_fetched_side_by_side(mirror):
    both, respond = threading.Barrier(2, timeout=30), mirror.respond
    mirror.respond = lambda request: (both.wait(), respond(request))[1]
    assert fetch(LARGE, DEB) == LARGE.size + DEB.size


def test_offline_a_missing_file_is_named_and_nothing_is_asked(mirror):
    with pytest.raises(SurroundingsError, match=LARGE.filename):
        fetch(LARGE, offline=True)
    assert mirror.requests == []


@pytest.mark.parametrize("served", [CONTENT[::-1], CONTENT[:10], CONTENT * 2, b""], ids=len)
def test_a_file_with_the_wrong_hash_is_refused_and_not_kept(mirror, served):
    mirror.respond = lambda request: file_reply(request, served)
    with pytest.raises(RefusedError, match=f"{LARGE.filename} has the wrong hash"):
        fetch(LARGE)
    assert not is_cached()
    assert bytes_begun(Project().cache, LARGE.sha256) == 0


def test_dropped_files_are_all_named_and_the_rest_is_kept(mirror):
    del mirror.files[f"/debian-security/{DEB.file}"], mirror.files["/torch/cpu/lib/"]
    assert Fetcher(load_settings()).gone([LARGE, DEB, WHEEL]) == [DEB, WHEEL]
    with pytest.raises(RefusedError) as raised:
        fetch(LARGE, DEB, WHEEL)
    assert DEB.filename in str(raised.value)
    assert WHEEL.filename in str(raised.value)
    assert "lock --repair" in raised.value.remedy
    mirror.files.clear()
    assert Fetcher(load_settings()).gone([LARGE]) == []


def test_a_download_that_is_cut_again_and_again_sends_no_byte_twice(mirror):
    mirror.respond = lambda request: file_reply(request, CONTENT, cut_at=50_000)
    assert fetch(LARGE) == len(CONTENT)
    assert len(mirror.requests) == 20
    assert is_cached()


def test_a_server_that_cannot_resume_starts_over_and_progress_still_adds_up(mirror, monkeypatch):
    steps, replies = [], [Reply(body=CONTENT, cut_at=1000), Reply(429), Reply(500), Reply(body=CONTENT)]
    monkeypatch.setattr(progress.display, "started", steps.append)
    mirror.respond = lambda request: replies.pop(0)
    assert fetch(LARGE) == len(CONTENT) + 1000
    assert [(step.done_bytes, step.total_bytes) for step in steps] == [(len(CONTENT), len(CONTENT))]


def test_a_file_labelled_as_gzip_encoded_is_kept_as_it_is(mirror):
    mirror.respond = lambda request: Reply(body=CONTENT, headers={"Content-Encoding": "gzip"})
    assert fetch(LARGE) == len(CONTENT)


def test_after_kill_9_the_next_fetch_goes_on_where_it_stopped(mirror):
    respond, killed = mirror.respond, threading.Event()
    mirror.respond = lambda request: Reply(body=CONTENT, cut_at=600_000, stall=killed)
    with fetch_in_a_process() as process:
        wait_until(lambda: bytes_begun(Project().cache, LARGE.sha256) >= 500_000)
        process.kill()
    killed.set()
    assert not is_cached()
    mirror.respond = respond
    assert 400_000 <= fetch(LARGE) <= 500_000
    assert is_cached()


@pytest.mark.parametrize("left", [b"garbage", CONTENT[::-1], CONTENT + b"more"], ids=len)
def test_a_damaged_start_is_not_blamed_on_the_source(mirror, left):
    (Project().cache.folder("partial") / LARGE.sha256).write_bytes(left)
    fetch(LARGE)
    assert is_cached()


def test_a_damaged_file_in_the_cache_is_fetched_again(mirror):
    fetch(LARGE)
    Project().cache.files.path(LARGE.sha256).write_bytes(CONTENT[::-1])
    assert fetch(LARGE) == len(CONTENT)
    assert is_cached()


def test_two_processes_on_one_cache_download_a_file_once(mirror):
    respond, finish = mirror.respond, threading.Event()
    mirror.respond = lambda request: (finish.wait(60), respond(request))[1]
    with fetch_in_a_process("import logging; logging.basicConfig(level='DEBUG')") as first:
        wait_until(lambda: mirror.requests)
        with fetch_in_a_process("import logging; logging.basicConfig(level='DEBUG')") as second:
            assert any("waiting for" in line and "download-" in line for line in second.stderr)
            finish.set()
            assert [first.communicate()[0], second.communicate()[0]] == [f"{len(CONTENT)}\n", "0\n"]
    assert len(mirror.requests) == 1


def test_too_little_disk_is_found_before_any_download(mirror):
    with pytest.raises(SurroundingsError, match=r"need 1000000\.0 GB"):
        fetch(LARGE.model_copy(update={"size": 10**15}))
    assert mirror.requests == []


def test_after_the_disk_refused_a_write_the_next_fetch_goes_on(mirror):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))"
    assert "File too large" in fetch_in_a_process(limit).communicate()[1]
    assert fetch(LARGE) == len(CONTENT) - 300_000
    assert is_cached()
