"""Small real packages, and a pip index and a conda channel on loopback that serve them."""

import hashlib
import io
import json
import re
import tarfile
import zipfile
from datetime import UTC, datetime
from urllib.parse import quote, unquote

from tests.servers import BASIC, Reply, Server, output_of


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def metadata(name, version, requires=()):
    extras = sorted(set(re.findall(r"extra == '(\w+)'", " ".join(requires))))
    lines = ["Metadata-Version: 2.2", f"Name: {name}", f"Version: {version}"]
    lines += [*(f"Provides-Extra: {extra}" for extra in extras), *(f"Requires-Dist: {r}" for r in requires)]
    return "\n".join(lines) + "\n"


def wheel(name, version, *requires, tag="py3-none-any", code=""):
    """Its file name and its bytes."""
    module, content = name.replace("-", "_"), io.BytesIO()
    info = f"{module}-{version}.dist-info"
    files = {
        f"{module}.py": code,
        f"{info}/METADATA": metadata(name, version, requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(content, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return f"{module}-{version}-{tag}.whl", content.getvalue()


def tarball(files, compression="gz"):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=f"w:{compression}") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(path)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return content.getvalue()


def project_files(name, version, *requires, build_requires=()):
    """A source tree with its own build back end, which imports what it says it needs."""
    filename, content = wheel(name, version, *requires)
    backend = "".join(f"import {need}\n" for need in build_requires) + (
        "def build_wheel(folder, *_, **__):\n"
        f"    open(folder + '/{filename}', 'wb').write({content!r})\n"
        f"    return '{filename}'\n"
    )
    system = f"requires = {list(build_requires)}\nbuild-backend = 'backend'\nbackend-path = ['.']"
    return {"pyproject.toml": f"[build-system]\n{system}\n", "backend.py": backend}


def sdist(name, version, files):
    return f"{name}-{version}.tar.gz", tarball({f"{name}-{version}/{p}": text for p, text in files.items()})


def commit(folder, files):
    """To a git repository, which is made if need be. Returns the commit."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "change"]):
        output_of(*git, *arguments)
    return output_of(*git, "rev-parse", "HEAD").decode().strip()


class Files(Server):
    """Serves `files` by path, with ranges; only to USER, if it is private."""

    def __init__(self, *, private=False, tls=None):
        super().__init__(self._answer, tls)
        self.files, self.private = {}, private

    def _answer(self, request):
        if self.private and request.headers.get("Authorization") != BASIC:
            return Reply(401, headers={"WWW-Authenticate": 'Basic realm="test"'})
        if (content := self.files.get(path := unquote(request.path))) is None:
            return self.page(path)
        if not (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))):
            return Reply(200, content, {"Accept-Ranges": "bytes"})
        first, last = int(asked[1]), min(int(asked[2] or len(content)), len(content) - 1)
        return Reply(
            206, content[first : last + 1], {"Content-Range": f"bytes {first}-{last}/{len(content)}"}
        )

    def page(self, path):
        return Reply(404)

    def asked_for(self, name):
        return [request.path for request in self.requests if f"/{name}/" in request.path]


class Index(Files):
    """Like PyPI; or, if `bare`, like PyTorch's: HTML with no hashes, sizes or times, and 403 for 404."""

    def __init__(self, *, bare=False, **options):
        super().__init__(**options)
        self.pages, self.bare, self.simple = {}, bare, f"{self.url}/simple"

    def add(self, name, version, *requires, day="2024-01-01", under="simple", **options):
        """Returns the wheel's SHA-256."""
        return self.add_file(name, *wheel(name, version, *requires, **options), day=day, under=under)

    def add_file(self, name, filename, content, day="2024-01-01", under="simple"):
        self.files[path := f"/files/{under}/{filename}"] = content
        entry = {"filename": filename, "url": quote(path), "hashes": {"sha256": sha256(content)}}
        entry |= {"size": len(content)} | ({"upload-time": f"{day}T12:00:00Z"} if day else {})
        self.pages.setdefault(f"/{under}/{name}/", {})[filename] = entry
        return sha256(content)

    def drop(self, name, version):
        page = self.pages[f"/simple/{name}/"]
        for filename in [filename for filename in page if f"-{version}-" in filename]:
            del self.files[unquote(page.pop(filename)["url"])]

    def page(self, path):
        if not (entries := list(self.pages.get(path, {}).values())):
            return Reply(403 if self.bare else 404)
        if self.bare:
            links = "".join(f'<a href="{each["url"]}">{each["filename"]}</a>' for each in entries)
            return Reply(body=links.encode(), headers={"Content-Type": "text/html"})
        page = {"meta": {"api-version": "1.1"}, "name": path.split("/")[-2], "files": entries}
        kind = "application/vnd.pypi.simple.v1+json"
        return Reply(body=json.dumps(page).encode(), headers={"Content-Type": kind})


class FlatPage(Files):
    """A page for `--find-links` at `listing`. Its links are relative, and have no hashes."""

    @property
    def listing(self):
        return f"{self.url}/wheels/"

    def add_file(self, filename, content):
        self.files[f"/wheels/{filename}"] = content

    def page(self, path):
        links = "".join(f'<a href="{quote(each.rpartition("/")[2])}">get it</a>' for each in self.files)
        return Reply(200, links.encode(), {"Content-Type": "text/html"}) if path == "/wheels/" else Reply(404)


class Channels(Files):
    """Each channel lies under its name, and all its packages are noarch."""

    def __init__(self, **options):
        super().__init__(**options)
        self.records = {}

    def add(self, name, version, *depends, provides=None, channel="conda-forge", day="2024-01-01", files=()):
        record = {"name": name, "version": version, "build": "0", "build_number": 0, "depends": depends}
        files = {f"share/{name}": channel, **dict(files)}
        if provides:
            files[f"site-packages/{provides}-{version}.dist-info/METADATA"] = metadata(provides, version)
        listed = [
            {"_path": path, "path_type": "hardlink", "sha256": sha256(data), "size_in_bytes": len(data)}
            for path, data in ((path, text.encode()) for path, text in files.items())
        ]
        paths = {"paths_version": 1, "paths": listed}
        info = {"info/index.json": json.dumps(record), "info/paths.json": json.dumps(paths)}
        filename, content = f"{name}-{version}-0.tar.bz2", tarball(info | files, "bz2")
        record |= {"sha256": sha256(content), "md5": hashlib.md5(content).hexdigest(), "size": len(content)}
        record |= {
            "subdir": "noarch",
            "timestamp": int(datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp()) * 1000,
        }
        self.records.setdefault(channel, {})[filename] = record
        self.files[f"/{channel}/noarch/{filename}"] = content
        index = {"info": {"subdir": "noarch"}, "packages": self.records[channel]}
        self.files[f"/{channel}/noarch/repodata.json"] = json.dumps(index).encode()
