"""Look-alikes of the snapshot services of Debian and Ubuntu."""

import hashlib
import json
import lzma
import re
import time
from datetime import UTC, datetime
from urllib.parse import unquote, urlsplit

from builder.model.lock import DebianPackage
from tests.made_up_locks import pin
from tests.servers import Reply, Server, file_reply


def package(name, version, source="debian", arch="amd64", component="main"):
    """Its content is `content_of` it. As in the archives, a file's name has no epoch."""
    pool = "pool/updates" if source == "debian-security" else "pool"
    file = f"{pool}/{component}/{name[0]}/{name}/{name}_{version.rpartition(':')[2]}_{arch}.deb"
    return pin(DebianPackage, name, version, source, file, group="apt")


def content_of(package):
    return package.file.encode()


class _Service(Server):
    """It first gives the replies in `refusals`, and keeps the time of each request."""

    def __init__(self):
        super().__init__(self._limited)
        self.refusals, self.times = [], []

    def _limited(self, request):
        self.times.append(time.monotonic())
        return (
            self.refusals.pop(0)
            if self.refusals
            else self.answer(request, unquote(urlsplit(request.path).path))
        )


class DebianSnapshots(_Service):
    """The machine-usable interface lists a binary package's files by SHA-1, and /file/HASH serves them."""

    def __init__(self):
        super().__init__()
        self.files, self._known = {}, []

    def add(self, package, content=None):
        key = hashlib.sha1(content := content or content_of(package)).hexdigest()
        self.files[key] = content
        self._known.append((package, key))
        return key

    def answer(self, request, path):
        if found := re.fullmatch(r"/file/(\w+)", path):
            return file_reply(request, self.files[found[1]]) if found[1] in self.files else Reply(404)
        asked = re.fullmatch(r"/mr/binary/([^/]+)/([^/]+)/binfiles", path)
        known = [
            (each, key) for each, key in self._known if asked and (each.name, each.version) == asked.groups()
        ]
        if not known:
            return Reply(404)
        result = [{"hash": key, "architecture": each.file[:-4].rpartition("_")[2]} for each, key in known]
        answer = {"_comment": "foo", "binary": asked[1], "binary_version": asked[2], "result": result}
        if request.path.endswith("?fileinfo=1"):
            answer["fileinfo"] = {key: [self._place(each, key)] for each, key in known}
        return Reply(body=json.dumps(answer).encode())

    def _place(self, package, key):
        return {
            "name": package.filename,
            "archive_name": package.source,
            "path": f"/{package.file.rpartition('/')[0]}",
            "first_seen": "20250101T000000Z",
            "size": len(self.files[key]),
        }


class UbuntuSnapshots(_Service):
    """/ubuntu/TIME/ is the archive of jammy, for all architectures, as it was at that time."""

    def __init__(self):
        super().__init__()
        self._published = []

    def publish(self, package, when):
        """It supersedes the earlier versions in its suite."""
        self._published.append((when, package))

    def answer(self, request, path):
        _, archive, stamp, below = path.split("/", 3)
        when = datetime.strptime(stamp, "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
        if archive != "ubuntu" or not datetime(2023, 3, 1, tzinfo=UTC) <= when <= datetime.now(UTC):
            return Reply(404)
        so_far = (each for since, each in sorted(self._published, key=lambda row: row[0]) if since <= when)
        live = {(each.name, each.source): each for each in so_far}.values()
        if index := re.fullmatch(r"dists/jammy-(updates|security)/(\w+)/binary-(\w+)/Packages.xz", below):
            stanzas = [
                f"Package: {each.name}\nPriority: optional\nVersion: {each.version}\nFilename: {each.file}\n"
                for each in live
                if each.source.endswith("-security") == (index[1] == "security")
                and re.fullmatch(rf"pool/{index[2]}/.*_({index[3]}|all)\.deb", each.file)
            ]
            return Reply(body=lzma.compress("\n".join(stanzas).encode(), preset=0))
        return next(
            (file_reply(request, content_of(each)) for each in live if each.file == below), Reply(404)
        )
