"""A temporary pip index on loopback that controls which files a resolver sees.

Neither uv nor pip-tools can tie a name pattern to one index, or exempt an index from a cut-off, so the
gateway does both. It also serves a folder's files, and relays those that need a login, so that the resolver
never sees credentials.
"""

import json
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import quote

import urllib3

from builder.adapters import http
from builder.adapters.credentials import login_for
from builder.adapters.index import JSON_PAGE, IndexFile

Pages = Callable[[str], Sequence[IndexFile] | None]
"""The files to offer for a name; None sends the resolver on to its next index."""

HOST = "127.0.0.1"
# uv drops a file with no upload time. Offered files have passed the cut-off, so give them an early one.
_LONG_AGO = "1990-01-01T00:00:00Z"
_RELAYED = ("Content-Length", "Content-Range", "Accept-Ranges")


@contextmanager
def gateway(pages: Pages) -> Iterator[str]:
    """Serve the index and yield its URL. A source's error is raised on exit, even if the resolver hid it."""
    with _Server(pages) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{server.url}/simple"
        finally:
            server.shutdown()
    if server.failures:
        raise server.failures[0]


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, pages: Pages) -> None:
        super().__init__((HOST, 0), _Handler)
        # Other users of this machine can reach the port, but do not know the path.
        self.secret = secrets.token_hex(16)
        self.url = f"http://{HOST}:{self.server_port}/{self.secret}"
        self.pages = pages
        self.relayed: dict[str, str] = {}
        self.local: dict[str, Path] = {}
        self.failures: list[Exception] = []

    def entry(self, file: IndexFile) -> dict[str, object]:
        url = file.url
        if file.path or login_for(url):
            key = secrets.token_hex(8)
            self.relayed[key], url = url, f"{self.url}/{key}/{quote(file.filename)}"
            self.local |= {key: file.path} if file.path else {}
        return {
            "filename": file.filename,
            "url": url,
            "hashes": {"sha256": file.sha256} if file.sha256 else {},
            "requires-python": file.requires_python,
            "yanked": file.yanked,
            "core-metadata": file.has_metadata,
            "upload-time": _LONG_AGO,
        }


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def answer(self) -> None:
        secret, kind, name, *_ = [*self.path.split("/")[1:], "", "", ""]
        try:
            if not secrets.compare_digest(secret.encode(), self.server.secret.encode()):
                self.send_error(404)
            elif kind in self.server.local:
                self._send(self.server.local[kind])
            elif kind in self.server.relayed:
                self._relay(self.server.relayed[kind] + ".metadata" * name.endswith(".metadata"))
            elif kind == "simple" and name and (files := self.server.pages(name)) is not None:
                self._page(name, files)
            else:
                self.send_error(404)
        except (ConnectionError, urllib3.exceptions.HTTPError):
            # A resolver disconnects once it has a wheel's metadata, and retries a broken relay itself.
            pass
        except Exception as error:
            self.server.failures.append(error)
            with suppress(ConnectionError):
                self.send_error(400)

    do_GET = do_HEAD = answer

    def _page(self, name: str, files: Sequence[IndexFile]) -> None:
        page = {"meta": {"api-version": "1.0"}, "name": name, "files": list(map(self.server.entry, files))}
        body = json.dumps(page).encode()
        self._begin(200, {"Content-Type": JSON_PAGE, "Content-Length": str(len(body))})
        self.wfile.write(body)

    def _send(self, path: Path) -> None:
        with path.open("rb") as file:
            self._begin(200, {"Content-Length": str(path.stat().st_size)})
            if self.command == "GET":
                shutil.copyfileobj(file, self.wfile)

    def _relay(self, url: str) -> None:
        headers = {"Accept-Encoding": "identity", "Range": self.headers.get("Range")}
        with http.request(self.command, url, headers=headers, stream=True, allow_redirects=True) as response:
            if response.status_code in (401, 403) and self.command == "GET":
                http.expect_success(response)
            relayed = {name: response.headers[name] for name in _RELAYED if name in response.headers}
            self._begin(response.status_code, relayed | {"Content-Type": "application/octet-stream"})
            shutil.copyfileobj(response.raw, self.wfile)

    def _begin(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in (headers | {"Cache-Control": "no-store"}).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass
