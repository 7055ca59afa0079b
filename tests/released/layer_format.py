"""What decides a layer's bytes besides its step's inputs: the code, and the compressors' versions.

`python -m tests.released.layer_format` records both in layer_format.json, with the digests of some sample
layers. It refuses if a sample's digest has changed and SEAL_VERSION has not.
"""

import ast
import hashlib
import io
import json
import sys
import tarfile
import tempfile
import tokenize
import zipfile
from importlib.metadata import version
from pathlib import Path

from builder.adapters.archive import Entry, Inline, folder, symlink
from builder.adapters.cache import Cache
from builder.model.building import Compression
from builder.model.lock import LockedFile
from builder.model.plan import SEAL_VERSION, App, AppFile, Bootstrap, Conda, CopiedFolder, Executable, Files
from builder.stages.build.app_layer import app_entries
from builder.stages.build.conda_layers import split_by_package
from builder.stages.build.seal import Sealer
from builder.stages.build.wheel_layers import wheel_entries
from builder.stages.plan.entries import bootstrap_entries, input_entries
from builder.stages.plan.scripts import bytecode

RECORD = Path(__file__).with_suffix(".json")
SOURCE = Path(__file__).parents[2] / "builder"

# The scripts that run in the image are left out, because their text is part of each step's key.
SHAPES_LAYERS = [
    "adapters/archive.py",
    "adapters/members.py",
    "adapters/packages.py",
    "adapters/unpack.py",
    "model/layout.py",
    "stages/plan/download_files.py",
    "stages/plan/entries.py",
    "stages/plan/placement.py",
    "stages/plan/scripts/place_files.py",  # `build` imports this one, so it is in no key.
    "stages/build/**/*.py",
]
# A new file in stages/build counts, unless it is listed here.
ONLY_HANDLES_LAYERS = ["cache_from", "compare", "disk", "image", "load", "oci_layout", "platforms", "records"]
ONLY_HANDLES_LAYERS += ["clashes", "layers", "package_contents", "plain", "variables"]
ONLY_HANDLES_LAYERS += ["notes", "references", "scheduling"]


def code_hashes():
    paths = {path for pattern in SHAPES_LAYERS for path in SOURCE.glob(pattern)}
    paths -= {SOURCE / f"stages/build/{name}.py" for name in ONLY_HANDLES_LAYERS}
    hashes = {
        path.relative_to(SOURCE).as_posix(): hashlib.sha256(code.encode()).hexdigest()[:16]
        for path in sorted(paths)
        if (code := without_prose(path.read_text(encoding="utf-8")))
    }
    return hashes | {library: version(library) for library in ("deflate", "zstandard")}


def without_prose(source):
    """The code without its comments, docstrings and empty lines."""
    lines = source.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            lines[token.start[0] - 1] = lines[token.start[0] - 1][: token.start[1]]
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", None), str):
            lines[node.lineno - 1 : node.end_lineno] = [""] * (node.end_lineno - node.lineno + 1)
    return "\n".join(line.rstrip() for line in lines if line.strip())


def sample_digests(scratch):
    """One small layer of each kind that is put together on the host."""
    cache, step = Cache(scratch), Files(name="sample")

    def seal(entries, compression=Compression.GZIP):
        return Sealer(cache.blobs, scratch, compression).seal("sample", step, entries)

    text = b"".join(b"line %d\n" % (number * number) for number in range(200_000))
    files = input_entries({"etc/é": text, "bin/tool": Executable(b"#!/bin/sh\n")}, cache.files)
    system = seal([folder("usr/bin"), symlink("bin", "usr/bin"), folder("home/ray", 0o775, 1000)])
    layers = {
        "files": seal(files),
        "files in zstd": seal(files, Compression.ZSTD),
        "bootstrap": seal(bootstrap_entries(_bootstrap(cache), cache.files, scratch)),
        "app": seal(app_entries(_app(scratch), cache, [system])),
    }
    layers |= {f"conda {name}": seal(entries) for name, entries in _conda_layers().items()}
    (compiled := scratch / "bytecode").write_bytes(bytecode.pack("lib/__init__.py", b"bytecode"))
    with _wheel(scratch / "lib.whl", text) as wheel:
        prefixes = ("/opt/python", "/opt/conda/envs/other")
        # Before compression, since the layer keeps bytes that this machine's zlib wrote into the wheel.
        unpacked = seal(wheel_entries(wheel, compiled, prefixes, "3.11.9")).diff_id
    return {name: layer.digest for name, layer in layers.items()} | {"wheel": unpacked}


def _bootstrap(cache):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:xz") as tar:
        for name in ("./bin/sh", "./lib/libc.so", "./usr/share/doc/dash/README"):
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(name), 0o755
            tar.addfile(member, io.BytesIO(name.encode()))
    deb = b"!<arch>\n" + f"{'data.tar.xz':48}{data.tell():<10}`\n".encode() + data.getvalue()
    sha256 = hashlib.sha256(deb).hexdigest()
    (cache.folder("files") / sha256).write_bytes(deb)
    file = LockedFile(name="dash", version="1", source="debian", file="dash.deb", size=1, sha256=sha256)
    return Bootstrap(name="bootstrap", files={"dash.deb": file})


def _app(scratch):
    (path := scratch / "app.py").write_bytes(b"print()\n")
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    files = (
        AppFile("deep/app.py", path, sha256=sha256),
        AppFile("run", path, True, sha256),
        AppFile("link", path, link="run"),
        AppFile("empty", scratch),
    )
    return App(
        name="app", copies=tuple(CopiedFolder(to, files) for to in ("/home/ray/app", "/bin", "/opt/python/x"))
    )


def _conda_layers():
    record = json.dumps({"name": "six", "files": ["lib/six.py"]}).encode()
    contents = {"conda-meta/six.json": record, "lib/six.py": b"six", "generated": b"text"}
    contents["lib/__pycache__/six.cpython-311.pyc"] = b"bytecode"
    prefixes = ("/opt/conda", "/opt/python")
    entries = [Entry(f"{at[1:]}/{path}", Inline(data)) for at in prefixes for path, data in contents.items()]
    return split_by_package(Conda(name="conda", layers={at: {"six": "small"} for at in prefixes}), entries)


def _wheel(path, text):
    members = {
        "lib/__init__.py": "",
        "lib/small.txt": text[:100_000],
        "lib/large.txt": text[:140_000],
        "lib-1.data/scripts/script": "#!python\n",
        "lib-1.dist-info/METADATA": "Name: lib\n",
        "lib-1.dist-info/entry_points.txt": "[console_scripts]\ntool = lib:main\n",
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, content in members.items():
            wheel.writestr(name, content)
    return zipfile.ZipFile(path)


def changed(recorded, current):
    return sorted({name for name, _ in recorded.items() ^ current.items()})


def record():
    recorded = json.loads(RECORD.read_bytes())
    with tempfile.TemporaryDirectory() as scratch:
        samples = sample_digests(Path(scratch))
    moved = [name for name in changed(recorded["samples"], samples) if name in recorded["samples"]]
    if moved and recorded["seal_version"] == SEAL_VERSION:
        sys.exit(f"These layers have other bytes: {', '.join(moved)}. Raise SEAL_VERSION first.")
    current = {"seal_version": SEAL_VERSION, "code": code_hashes(), "samples": samples}
    RECORD.write_text(json.dumps(current, indent=2) + "\n")


if __name__ == "__main__":
    record()
