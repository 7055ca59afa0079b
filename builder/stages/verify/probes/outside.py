"""The world outside the cluster: a site with a package index, and a forwarding proxy.

Like a company's proxy, this one cannot reach into the cluster. It forwards to the site and nowhere else.
"""

from __future__ import annotations

import http.client
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

WHEEL = "imagebuild_private-1.0-py3-none-any.whl"


def wheel() -> bytes:
    about = "imagebuild_private-1.0.dist-info/"
    files = {
        "imagebuild_private.py": "",
        about + "METADATA": "Metadata-Version: 2.1\nName: imagebuild-private\nVersion: 1.0\n",
        about + "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[about + "RECORD"] = "".join(name + ",,\n" for name in [*files, about + "RECORD"])
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, text in files.items():
            zipped.writestr(name, text)
    return archive.getvalue()


class Handler(BaseHTTPRequestHandler):
    def reply(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


class Site(Handler):
    pages = {  # noqa: RUF012
        "/simple/imagebuild-private/": f'<!DOCTYPE html><a href="/{WHEEL}">{WHEEL}</a>'.encode(),
        "/" + WHEEL: wheel(),
    }

    def do_GET(self) -> None:
        if self.path == "/route":
            self.reply(200, b"proxied" if "Via" in self.headers else b"direct")
        else:
            self.reply(200 if self.path in self.pages else 404, self.pages.get(self.path, b""))

    do_HEAD = do_GET


def main(name: str, proxy_port: int, site_port: int, log: str) -> None:
    class Proxy(Handler):
        def do_GET(self) -> None:
            url = urlsplit("https://" + self.path if self.command == "CONNECT" else self.path)
            with open(log, "a") as file:
                file.write(f"{url.scheme}://{url.netloc}{url.path}\n")
            if url.netloc != f"{name}:{site_port}" or self.command not in ("GET", "HEAD"):
                return self.reply(502, b"the proxy has no route to this host")
            connection = http.client.HTTPConnection("127.0.0.1", site_port)
            connection.request("GET", url.path, headers={"Via": "1.1 imagebuild"})
            response = connection.getresponse()
            self.reply(response.status, response.read())

        do_HEAD = do_POST = do_PUT = do_DELETE = do_CONNECT = do_GET

    threading.Thread(target=ThreadingHTTPServer(("", site_port), Site).serve_forever).start()
    ThreadingHTTPServer(("", proxy_port), Proxy).serve_forever()
