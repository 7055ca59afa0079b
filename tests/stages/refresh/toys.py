"""A project whose pip packages are all toys on a loopback index, so that a trial builds one small layer."""

import hashlib
import io
import json
import zipfile

from builder.model.platform import Platform
from tests.servers import Reply, Server

NAMES = [f"toy-{letter}" for letter in "abcdefgh"]
BROKEN = "raise RuntimeError('this release is broken')"
CHECK = f"""
def test_imports(host):
    done = host.run("python -c 'import {", ".join(name.replace("-", "_") for name in NAMES)}'")
    assert done.rc == 0, done.stderr.splitlines()[-1]
"""
CHECK_ID = "app.py::test_imports"


class Index(Server):
    def __init__(self):
        super().__init__(self._answer)
        self.files, self.dated = {}, True

    def release(self, name, version, code="", needs=(), uploaded="2026-01-01T00:00:00Z"):
        module = name.replace("-", "_")
        about = f"{module}-{version}.dist-info"
        metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        members = {
            f"{module}.py": f"__version__ = {version!r}\n{code}\n",
            f"{about}/METADATA": "\n".join([*metadata, *(f"Requires-Dist: {need}" for need in needs), ""]),
            f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        members[f"{about}/RECORD"] = "".join(f"{path},,\n" for path in [*members, f"{about}/RECORD"])
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as wheel:
            for path, text in members.items():
                wheel.writestr(zipfile.ZipInfo(path), text)
        self.files[f"{module}-{version}-py3-none-any.whl"] = name, content.getvalue(), uploaded

    def reset(self):
        """Go back to the releases that the project was locked from."""
        self.files, self.dated = {}, True
        self.release("ray", "2.61.0")
        for name in NAMES:
            self.release(name, "1.0")

    def upgrade_all(self, **code):
        for name in NAMES:
            self.release(name, "2.0", code.get(name.replace("-", "_"), ""))

    def _answer(self, request):
        last = request.path.strip("/").rpartition("/")[2]
        if last in self.files:
            return Reply(body=self.files[last][1], headers={"Cache-Control": "no-store"})
        files = [
            {
                "filename": filename,
                "url": f"/files/{filename}",
                "hashes": {"sha256": hashlib.sha256(content).hexdigest()},
                "size": len(content),
            }
            | ({"upload-time": uploaded} if self.dated else {})
            for filename, (name, content, uploaded) in self.files.items()
            if name == last
        ]
        page = json.dumps({"meta": {"api-version": "1.1"}, "name": last, "versions": [], "files": files})
        headers = {"Content-Type": "application/vnd.pypi.simple.v1+json", "Cache-Control": "no-store"}
        return Reply(200 if files else 404, page.encode(), headers)


class Toys:
    def __init__(self, root):
        self.root, self.spec = root, root / "images/toys.toml"
        self.check = root / "images/toys.checks/app.py"
        self.folder = root / "lockfiles/toys" / Platform.of_machine().folder

    def write(self):
        self.check.parent.mkdir(parents=True)
        self.check.write_text(CHECK)
        ray = '[ray]\nversion = "2.61.0"\nextras = []\n'
        self.spec.write_text(f'python = "3.11"\n{ray}[packages]\npip = {json.dumps(NAMES)}\n')

    def versions(self):
        pins = json.loads((self.folder / "lock.json").read_text())["main"]["pip"]
        return {pin["name"]: pin["version"] for pin in pins if pin["name"] != "ray"}

    def holds(self):
        path = self.folder / "holds.json"
        return json.loads(path.read_text()) if path.exists() else []

    def files(self):
        return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in self.folder.iterdir()}
