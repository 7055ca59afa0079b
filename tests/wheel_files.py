"""Wheels with any files and a true RECORD, and an env that has them installed."""

import base64
import hashlib
import io
import json
import subprocess
import venv
import zipfile
from pathlib import Path

import uv

from builder.model.package_files import CODE
from builder.stages.verify import probes
from builder.stages.verify.contents import EnvContents
from tests.indexes import metadata


def wheel_of(name, files, requires=(), scripts=""):
    """Its file name and its bytes."""
    stem, content = f"{name.replace('-', '_')}-1.0", io.BytesIO()
    files = files | {
        f"{stem}.dist-info/METADATA": metadata(name, "1.0", requires),
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{stem}.dist-info/entry_points.txt": f"[console_scripts]\n{scripts}\n",
    }
    record = f"{stem}.dist-info/RECORD,,\n"
    with zipfile.ZipFile(content, "w") as archive:
        for path, text in files.items():
            data = text.encode() if isinstance(text, str) else text
            archive.writestr(zipfile.ZipInfo(path), data)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            record += f"{path},sha256={digest},{len(data)}\n"
        archive.writestr(zipfile.ZipInfo(f"{stem}.dist-info/RECORD"), record)
    return f"{stem}-py3-none-any.whl", content.getvalue()


class Env:
    """A virtual env, in which probes run as they do in an image. The batches are installed in turn."""

    def __init__(self, folder, *batches):
        venv.create(folder / "env", symlinks=True)
        self.prefix, self.python = folder / "env", folder / "env/bin/python"
        for batch in batches:
            for name, content in batch:
                (folder / name).write_bytes(content)
            options = ["--quiet", "--offline", "--no-deps", "--no-cache", "--python", self.python]
            paths = [folder / name for name, _ in batch]
            subprocess.run([uv.find_uv_bin(), "pip", "install", *options, *paths], check=True)

    def probe(self, name, **given):
        command = [
            self.python,
            "-B",
            Path(probes.__file__).with_name("run.py"),
            name,
            "300",
            json.dumps(given),
        ]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, env={})
        answer = json.loads(done.stdout.rpartition("imagebuild-answer: ")[2])
        assert "value" in answer, answer["traceback"]
        return answer["value"]

    def contents(self):
        return EnvContents.from_probe(self.probe("package_files", code=CODE.pattern))
