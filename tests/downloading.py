"""Archives, repositories and a stand-in Hub for the tests of `[[download]]`, and a project that uses them."""

import hashlib
import importlib
import io
import json
import os
import shutil
import subprocess
import tarfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from builder.adapters.archive import decompressed
from builder.adapters.sources.fetcher import Fetcher
from builder.model.building import Compression
from builder.model.lock import Lock
from builder.model.locking import LockOptions
from builder.model.target import Target
from builder.project import Project
from builder.stages.build.download_layers import download_layers
from builder.stages.build.seal import Sealer
from builder.stages.lock.downloads import lock_downloads
from builder.stages.lock.job import LockJob
from builder.stages.plan.downloads import download_steps
from tests.samples import MINIMAL, write_files
from tests.servers import BASIC, Reply, Server, file_reply, program

_SAMPLE_LOCK = Path(__file__).parents[1] / "lockfiles/ray-serve/linux-amd64/lock.json"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def tar_of(entries, mode="w"):
    """An entry is a name with its bytes, with None for a folder, or with a tar type and a link's target."""
    with tarfile.open(fileobj=(data := io.BytesIO()), mode=mode) as tar:
        for name, value in entries.items() if isinstance(entries, dict) else entries:
            header = tarfile.TarInfo(name)
            if isinstance(value, bytes):
                header.size, header.mode = len(value), 0o4777 if value.startswith(b"#!") else 0o600
            else:
                header.type, header.linkname = value or (tarfile.DIRTYPE, "")
            tar.addfile(header, io.BytesIO(value) if header.size else None)
    return data.getvalue()


def link(target):
    return tarfile.SYMTYPE, target


def hard_link(target):
    return tarfile.LNKTYPE, target


class Downloads:
    """A project with one image, of which only the downloads are locked and built."""

    def __init__(self, root):
        self.root, self.locked = root, Lock.model_validate_json(_SAMPLE_LOCK.read_bytes())

    @property
    def project(self):
        return Project(self.root)

    @property
    def target(self):
        return Target(self.project.definition("app"), self.locked, self.root / "build")

    def write(self, *tables):
        rows = ("".join(f"{key} = {json.dumps(value)}\n" for key, value in t.items()) for t in tables)
        write_files(self.root, {"images/app.toml": "[[download]]\n".join([MINIMAL, *rows])})

    def lock(self, *tables, gone=(), **options):
        if tables:
            self.write(*tables)
        project, old = self.project, self.locked
        with project.cache.scratch() as scratch:
            inputs = project.definition("app"), old.platform, LockOptions(**options), None, frozenset(gone)
            new = old.model_copy(
                update={"downloads": lock_downloads(LockJob(project, *inputs, scratch), old)}
            )
        self.locked = Lock.model_validate_json(new.to_json())
        assert "127.0.0.1" not in new.to_json()
        return self.locked.downloads

    @property
    def files(self):
        return [file for download in self.locked.downloads for file in download.files]

    @property
    def fetcher(self):
        return Fetcher.of(self.project.settings, self.target.definition, self.locked)

    def empty_cache(self):
        shutil.rmtree(self.project.cache.root)

    @contextmanager
    def sealer(self):
        with self.project.cache.scratch() as scratch:
            sealer = Sealer(self.project.cache.blobs, scratch, Compression.GZIP)
            try:
                yield sealer, scratch
            finally:
                sealer.stop()

    def layers(self, below=()):
        """Each download's layers, on a layer of the entries in `below`."""
        self.fetcher.fetch(self.files)
        low, high = download_steps(self.target, (), ())
        with self.sealer() as (sealer, scratch):
            layers = [sealer.seal("below", (low + high)[0], below)]
            for step in low + high:
                layers += download_layers(step, self.project.cache, layers, sealer, scratch)
        return layers[1:]

    def read(self, layer):
        """Each path in a layer, with its header and its bytes."""
        with decompressed(self.project.cache.blobs.path(layer.digest)) as stream:
            data = io.BytesIO(stream.read())
        with tarfile.open(fileobj=data) as tar:
            return {h.name: (h, tar.extractfile(h).read() if h.isfile() or h.islnk() else None) for h in tar}

    def built(self, below=()):
        """The files and links that the downloads add to the image."""
        found = {name: each for layer in self.layers(below) for name, each in self.read(layer).items()}
        return {n: link(h.linkname) if h.issym() else data for n, (h, data) in found.items() if not h.isdir()}


@pytest.fixture
def downloads(tmp_path):
    return Downloads(tmp_path / "project")


@pytest.fixture
def site():
    """Serves `site.files`, with strong ETags. `site.cuts` has the bytes after which it cuts answers."""

    def respond(request):
        if (content := server.files.get(request.path)) is None:
            return Reply(404)
        etag = f'"{sha256(content)}"'
        if request.headers.get("If-None-Match") == etag:
            return Reply(304)
        cut = {"cut_at": server.cuts.pop(0) if server.cuts else None}
        is_same = request.headers.get("If-Range", etag) == etag or not server.obeys_if_range
        reply = file_reply(request, content, **cut) if is_same else Reply(200, content, **cut)
        reply.headers |= {"ETag": etag} if server.has_etags else {}
        return reply

    with Server(respond) as server:
        server.files, server.cuts, server.has_etags, server.obeys_if_range = {}, [], True, True
        yield server


def git(folder, *arguments):
    settings = ["user.name=Test", "user.email=test@example.com", "protocol.file.allow=always"]
    command = [
        program("git"),
        "-C",
        folder,
        *(word for each in settings for word in ("-c", each)),
        *arguments,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(folder, files):
    write_files(folder, files)
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Change")
    return git(folder, "rev-parse", "HEAD")


def git_server(root):
    """`git http-backend` for the repositories in `root`, behind a login."""

    def respond(request):
        if request.headers.get("Authorization") != BASIC:
            return Reply(401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        path, _, query = request.path.partition("?")
        env = {"GIT_PROJECT_ROOT": str(root), "GIT_HTTP_EXPORT_ALL": "1", "PATH": os.environ["PATH"]}
        env |= {"REQUEST_METHOD": request.method, "PATH_INFO": path, "QUERY_STRING": query}
        env["CONTENT_TYPE"] = request.headers.get("Content-Type", "")
        output = subprocess.run(["git", "http-backend"], input=request.body, env=env, capture_output=True)
        head, _, body = output.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return Reply(int(headers.pop("Status", "200")[:3]), body, headers)

    return Server(respond)


class StandInHub(Server):
    """Serves any name with the same `files`. Those that end in .bin are in LFS, on the server `storage`."""

    def __init__(self, storage):
        super().__init__(self._answer)
        self.storage, self.token, self.tags = storage, None, ["v1"]
        self.revisions = {"main": "a" * 40, "v1": "b" * 40}
        self.files = {"config.json": b"{}", "weights.bin": b"weights", "deep/a b.txt": b"words"}

    def _answer(self, request):
        url = urlsplit(request.path)
        path = unquote(url.path)
        if "/revision/" in path:
            rev = path.partition("/revision/")[2]
            if not (found := self.revisions.get(rev, rev if rev in self.revisions.values() else None)):
                return Reply(404, headers={"X-Error-Code": "RevisionNotFound"})
            return Reply(body=json.dumps({"sha": found}).encode())
        if path.endswith("/refs"):
            return Reply(body=json.dumps({"tags": [{"name": name} for name in self.tags]}).encode())
        if "/tree/" in path:
            return self._page(url.path, int(parse_qs(url.query).get("cursor", [0])[0]))
        if self.token and request.headers.get("Authorization") != f"Bearer {self.token}":
            return Reply(401, headers={"X-Error-Code": "GatedRepo"})
        if (name := path.partition("/resolve/")[2].partition("/")[2]) not in self.files:
            return Reply(404)
        if not name.endswith(".bin"):
            return Reply(body=self.files[name])
        self.storage.files[f"/{name}"] = self.files[name]
        return Reply(302, headers={"Location": f"{self.storage.url}/{name}"})

    def _page(self, path, start):
        rows = [
            {"type": "file", "path": name, "size": len(data)}
            | ({"lfs": {"oid": sha256(data)}} if name.endswith(".bin") else {})
            for name, data in self.files.items()
        ]
        following = {"Link": f'<{self.url}{path}?recursive=true&cursor={start + 2}>; rel="next"'}
        return Reply(
            200, json.dumps(rows[start : start + 2]).encode(), following if rows[start + 2 :] else {}
        )


@pytest.fixture
def hub(site, monkeypatch):
    # The client reads HF_ENDPOINT once, and later tests must not inherit the stand-in.
    importlib.import_module("huggingface_hub.constants")
    with StandInHub(site) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_TOKEN", "hf_of_nobody")
        yield server
