"""Stripping is compared with binutils, on files that a real compiler made."""

import ctypes
import hashlib
import io
import json
import os
import struct
import subprocess
import sys
import zipfile
from importlib.metadata import PathDistribution
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from builder.model.package_files import in_hex
from builder.stages.build.wheel_layers import wheel_entries
from builder.stages.plan import scripts
from builder.stages.plan.scripts.debug_symbols import edited, find_edits
from tests.compiled_files import compiled, library
from tests.samples import write_files
from tests.servers import output_of
from tests.wheel_files import wheel_of

SCRIPTS = Path(scripts.__file__).parent
SITE = "lib/python{}.{}/site-packages".format(*sys.version_info)


def stripped(data):
    file = io.BytesIO(data)
    return b"".join(edited(file, find_edits(file)))


def saved(path, data):
    path.write_bytes(data)
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("flags", [(), ("-no-pie",), ("-gz",), ("-shared", "-fPIC")], ids=str)
def test_a_stripped_file_runs_and_has_the_symbols_that_binutils_keeps(tmp_path, flags):
    ours, theirs = saved(tmp_path / "ours", stripped(compiled(*flags))), tmp_path / "theirs"
    output_of("strip", "--strip-debug", saved(theirs, compiled(*flags)))
    listing = subprocess.run(["readelf", "--all", "--wide", ours], capture_output=True, text=True)
    assert (listing.returncode, listing.stderr, ".debug_" in listing.stdout) == (0, "", False)
    assert b"private_twice" in output_of("nm", ours)
    assert output_of("nm", ours) == output_of("nm", theirs)
    assert ours.stat().st_size < theirs.stat().st_size + 2000 < len(compiled(*flags))
    assert (ctypes.CDLL(ours).answer() if "-shared" in flags else int(output_of(str(ours)))) == 42
    assert not find_edits(io.BytesIO(ours.read_bytes()))


def test_a_program_links_with_a_stripped_library(tmp_path):
    source = b"int answer(void); int main(void) { return answer(); }"
    linked = saved(tmp_path / "libmade.so", stripped(library()))
    output_of("gcc", "-xc", "-", "-xnone", linked, "-o", tmp_path / "user", stdin=source)
    assert subprocess.run([tmp_path / "user"]).returncode == 42


def test_nothing_moves_in_a_library_that_patchelf_has_extended(tmp_path):
    path = saved(tmp_path / "library.so", library())
    output_of("patchelf", "--set-rpath", "/long" * 2000, path)
    segments, before = output_of("readelf", "--segments", "--wide", path), path.read_bytes()
    saved(path, after := stripped(before))
    assert (b"__GNUC__" in before, b"__GNUC__" in after) == (True, False)
    assert output_of("readelf", "--segments", "--wide", path) == segments
    assert ctypes.CDLL(path).answer() == 42


def test_what_is_not_a_plain_program_or_library_stays_as_it_is():
    for_a_gpu = library()[:18] + struct.pack("<H", 190) + library()[20:]
    for data in (compiled("-c"), compiled() + b"an appended archive", for_a_gpu, b"\x7fELF\2\1", b""):
        assert stripped(data) == data


@given(st.lists(st.tuples(st.integers(-2500, 700), st.binary(min_size=1, max_size=8))), st.integers(0, 3))
def test_damaged_headers_never_crash_it_or_make_a_file_longer(damages, cut):
    data = bytearray(library())
    for offset, new in damages:
        data[offset % len(data) : offset % len(data) + len(new)] = new
    data = bytes(data[: len(data) - cut // 3])
    edits = find_edits(io.BytesIO(data))
    assert all(one.end <= other.start for one, other in pairwise(edits))
    assert len(stripped(data)) == len(data) - sum(edit.removed for edit in edits) <= len(data)


FILES = {
    "ray/__init__.py": "",
    "ray/jars/ray_dist.jar": "java",
    "ray/dashboard/client/build/main.js.map": "{}",
    "ray/other.js.map": "{}",
}


@pytest.mark.parametrize(
    ("left_out", "gone"),
    [((), ()), (("ray-java",), ("ray_dist.jar",)), (("debug-symbols",), ("main.js.map",))],
)
def test_both_routes_install_the_same_files_and_record_them_truly(tmp_path, left_out, gone):
    programs = {"ray/a,b.so": library(), "ray-1.0.data/scripts/tool": compiled()}
    name, content = wheel_of("ray", FILES | programs)
    write_files(tmp_path, {name: content, "list.txt": name, "no-bytecode": ""})
    for script in SCRIPTS.glob("*.py"):
        (tmp_path / script.name).write_bytes(script.read_bytes())
    prefix = tmp_path / "env"
    command = [sys.executable, "-SB", tmp_path / "install_wheels.py", tmp_path / "list.txt", prefix, SITE]
    subprocess.run([*command, *left_out], check=True)
    on_disk = {p: p.read_bytes() for p in prefix.rglob("*") if p.is_file() and p.suffix != ".pyc"}

    with zipfile.ZipFile(tmp_path / name) as wheel:
        arguments = (tmp_path / "no-bytecode", (str(prefix),), "3.11", SITE, left_out, tmp_path)
        sealed = {Path("/", e.path): b"".join(e.content.chunks()) for e in wheel_entries(wheel, *arguments)}
    assert sealed == on_disk
    assert {Path(path).name for path in FILES} - {path.name for path in on_disk} == set(gone)
    is_stripped = "debug-symbols" in left_out
    assert on_disk[prefix / "bin/tool"] == (stripped(compiled()) if is_stripped else compiled())
    assert (on_disk[prefix / SITE / "ray/a,b.so"] != library()) == is_stripped

    rows = {
        Path(os.path.normpath(r.locate())): r
        for r in PathDistribution(prefix / SITE / "ray-1.0.dist-info").files
    }
    assert rows.keys() == on_disk.keys()
    assert len((prefix / SITE / "ray-1.0.dist-info/RECORD").read_text().splitlines()) == len(on_disk)
    for path in (prefix / "bin/tool", prefix / SITE / "ray/a,b.so") if is_stripped else ():
        recorded = in_hex(f"sha256={rows[path].hash.value}"), rows[path].size
        assert recorded == (hashlib.sha256(on_disk[path]).hexdigest(), len(on_disk[path]))


def test_condas_records_follow_the_stripped_files_and_another_prefix_is_untouched(tmp_path):
    old, new = (hashlib.sha256(data).hexdigest() for data in (library(), stripped(library())))
    plain = {"sha256": old, "sha256_in_prefix": old, "size_in_bytes": len(library())}
    paths = [{"_path": "lib/a.so", **plain}, {"_path": "lib/b.so", **plain, "sha256": "with a placeholder"}]
    record = {"files": ["lib/a.so", "lib/b.so", "lib/absent.so"], "paths_data": {"paths": paths}}
    prefix = tmp_path / "env"
    write_files(prefix, {"conda-meta/a-1-0.json": json.dumps(record), "lib/b.so": library()})
    (prefix / "lib/a.so").hardlink_to(saved(tmp_path / "in-another-prefix.so", library()))
    subprocess.run([sys.executable, "-SB", SCRIPTS / "strip_conda.py", prefix], check=True)

    now = {"sha256": new, "sha256_in_prefix": new, "size_in_bytes": len(stripped(library()))}
    assert json.loads((prefix / "conda-meta/a-1-0.json").read_text())["paths_data"]["paths"] == [
        {"_path": "lib/a.so", **now},
        {"_path": "lib/b.so", **now, "sha256": "with a placeholder"},
    ]
    assert {path.read_bytes() for path in (prefix / "lib").iterdir()} == {stripped(library())}
    assert os.access(prefix / "lib/a.so", os.X_OK)
    assert (tmp_path / "in-another-prefix.so").read_bytes() == library()
