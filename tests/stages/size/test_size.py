"""`size` on small layers that are really sealed. The build tests compare it with a whole image."""

import json
import os
import random
import tarfile
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from builder.adapters.archive import Entry, Inline
from builder.adapters.cache import Cache
from builder.cli.size import size_text
from builder.errors import SurroundingsError
from builder.model.building import Compression
from builder.model.leaving_out import LeftOut
from builder.model.oci import Image
from builder.stages.build.seal import Sealer, opened
from builder.stages.plan.steps import plan_image
from builder.stages.size import measure_image
from builder.stages.size.owners import Owner, listed_files
from tests.compiled_files import library
from tests.conftest import REPOSITORY
from tests.made_up_locks import conda, made_up, with_lock
from tests.samples import MINIMAL
from tests.stages.plan.test_debug_symbols import stripped

SITE = "opt/python/lib/python3.11/site-packages"


def noise(size):
    return random.Random(size).randbytes(size)


def contents():
    return {
        "system": {"var/lib/dpkg/info/libc6:amd64.list": b"/.\n/lib/libc.so\n", "usr/lib/libc.so": library()},
        "python": {
            "opt/conda/lib/own": noise(400_000),
            "opt/conda/lib/shared": noise(100_000),
            "opt/python/lib/shared": noise(100_000),
            "opt/python/lib/libpython.so": library(),
            "opt/python/conda-meta/python-3.11.9-0.json": b'{"files": ["lib/shared", "lib/libpython.so"]}',
        },
        "ray": {
            f"{SITE}/ray/jars/ray_dist.jar": noise(300_000),
            f"{SITE}/ray/zeros.py": bytes(2_000_000),
            f"{SITE}/ray/__pycache__/zeros.cpython-311.pyc": b"1234",
            f"{SITE}/Ray-2.44.1.dist-info/RECORD": b"ray/jars/ray_dist.jar,,\nray/zeros.py,,\n",
        },
        "settings": {"etc/unlisted": b"12345"},
    }


@pytest.fixture
def built(tmp_path):
    def built(compression=Compression.GZIP):
        target = with_lock(made_up(tmp_path, MINIMAL), conda=(conda("conda"),))
        cache, steps = Cache(tmp_path / "cache"), plan_image(target).layers
        sealer, layers = Sealer(cache.blobs, tmp_path, compression), []
        for name, files in contents().items():
            name = name if name in steps else next(each for each in steps if each.startswith("pip"))
            entries = [Entry(p, Inline(data), identity=p.rpartition("/")[2]) for p, data in files.items()]
            layers.append(sealer.seal(name, steps[name], entries))
        sealer.stop()
        return cache, target, Image(target.platform, b"{}", tuple(layers))

    return built


@pytest.mark.parametrize("compression", Compression)
def test_every_byte_is_counted_once_under_its_package(built, compression):
    cache, target, image = built(compression)
    report = measure_image(cache, target, image)
    for layer, size in zip(image.layers, report.layers, strict=True):
        with opened(cache.blobs, layer) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
            assert (size.packed, size.unpacked) == (layer.size, sum(member.size for member in tar))
    assert sum(each.unpacked for each in report.packages) == report.unpacked
    assert sum(each.packed for each in report.packages) == pytest.approx(report.packed, abs=100)
    assert {(each.kind, each.name): each.unpacked for each in report.packages} == {
        ("debian", "libc6"): 16 + len(library()),
        ("conda-program", "conda"): 400_000,
        ("conda", "python"): 100_000 + len(library()) + 45,
        ("pip", "ray"): sum(map(len, contents()["ray"].values())),
        ("other", "other files"): 5,
    }
    debug = len(library()) - len(stripped(library()))
    savings = {each.name: each.unpacked for each in report.could_go}
    assert savings == {"conda": 400_000, "ray-java": 300_000, "debug-symbols": debug}
    assert [each.packed for each in report.could_go[:2]] == pytest.approx([400_000, 300_000], rel=0.2)


def test_the_advice_keeps_what_is_already_left_out(built, monkeypatch):
    monkeypatch.setenv("COLUMNS", "70")
    cache, target, image = built()
    report = measure_image(cache, with_lock(target, left_out=(LeftOut.RAY_JAVA,)), image)
    assert [each.name for each in report.could_go] == ["conda", "debug-symbols"]
    text = size_text(report, top=2)
    assert '\n  leave-out = ["conda", "ray-java", "debug-symbols"]\n' in text
    bars = [line for line in text.splitlines() if "█" in line]
    assert max(map(len, bars)) <= 70
    assert bars[0].count("█") > bars[1].count("█")
    assert "\n3 more " in text
    assert size_text(replace(report, could_go=[]), top=2).endswith("nothing more to take from this image.")


def test_a_damaged_layer_is_an_error_with_a_remedy(built):
    cache, target, image = built()
    blob = cache.blobs.path(image.layers[1].digest)
    before = blob.stat()
    blob.write_bytes(blob.read_bytes()[:5000])
    os.utime(blob, ns=(before.st_atime_ns, before.st_mtime_ns))  # As a failing disk would leave it.
    with pytest.raises(SurroundingsError, match="cannot read the layer python"):
        measure_image(cache, target, image)


def test_an_image_that_is_not_built_is_refused(imagebuild, tmp_path):
    done = imagebuild(REPOSITORY, "size", "ray-serve", env={"IMAGEBUILD_CACHE_DIR": tmp_path})
    assert (done.code, "is not built\n  Run imagebuild build ray-serve" in done.stderr) == (1, True)


VALUES = st.recursive(st.none() | st.integers() | st.text(), st.lists, max_leaves=4)


@given(st.binary() | VALUES.map(lambda files: json.dumps({"files": files}).encode()))
def test_any_list_of_files_can_be_read_and_belongs_to_its_package(content):
    for path, owner in {
        "/opt/python/conda-meta/ld_impl_linux-64-2.4-h1.json": Owner("conda", "ld_impl_linux-64"),
        "/usr/lib/python3/dist-packages/Py_Spy-0.4.dist-info/RECORD": Owner("pip", "py-spy"),
        "/var/lib/dpkg/info/libstdc++6:arm64.list": Owner("debian", "libstdc++6"),
    }.items():
        found = listed_files(path, content)
        assert (found[path], set(found.values())) == (owner, {owner})
