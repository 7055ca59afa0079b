import io
import json
import random
import shutil
import socket
import zipfile
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from builder import pipeline
from builder.adapters import ranges
from builder.adapters.cache import Cache
from builder.adapters.download import Remote
from builder.model.lock import DebianPackage, LockedFile
from builder.model.locking import LockOptions
from builder.model.platform import Platform
from builder.project import Project, Selection
from builder.project.metadata_file import metadata_path, read_metadata
from builder.stages.lock.job import LockJob
from builder.stages.lock.metadata import writing
from builder.stages.lock.metadata.base import base_facts
from builder.stages.lock.metadata.debs import deb_facts
from tests.apt_repositories import deb
from tests.conftest import REPOSITORY
from tests.downloading import hub, link, site, tar_of  # noqa: F401
from tests.indexes import Files, commit, metadata, project_files, sdist, sha256, wheel
from tests.made_up_locks import base, conda, made_up, with_lock
from tests.samples import MINIMAL
from tests.servers import Reply, Server, unanswered_address

COPYRIGHT = "Format: 1.0\n\nFiles: *\nLicense: GPL-2+\n"
NOISE = random.Random(0).randbytes(3_000_000)


def zipped(files, onto=b""):
    with zipfile.ZipFile(content := io.BytesIO(onto), "a") as archive:
        for path, data in files.items():
            archive.writestr(zipfile.ZipInfo(path), data)
    return content.getvalue()


def path_of(world):
    return metadata_path(world.project, "app", world.platform)


def facts_of(world):
    return {each.name: each for each in read_metadata(world.project, "app", world.platform).files.values()}


def write_for(project, lock):
    job = LockJob(
        project, project.definition("app"), lock.platform, LockOptions(), None, frozenset(), project.root
    )
    writing.write_metadata(job, lock, is_current=True)


def forget(world):
    """Leaves the lock as a release before metadata.json wrote it, on a new machine."""
    path_of(world).unlink()
    shutil.rmtree(world.project.cache.root, ignore_errors=True)


def add_big_wheel(world):
    pom = "groupId=org.acme\nartifactId=log\nversion=2.1\n"
    licenses = "<project xmlns='pom'><licenses><license><name>MIT</name></license></licenses></project>"
    jar = zipped({"META-INF/maven/a/b/pom.properties": pom, "META-INF/maven/a/b/pom.xml": licenses})
    inner = {"big/_vendor/Old_One-0.1.dist-info/METADATA": metadata("Old_One", "0.1") + "License: ISC\n"}
    filename, content = wheel("big", "1.0")
    files = inner | {"big/all.jar": jar, "big/broken.jar": "no jar", "big/noise": NOISE}
    world.pypi.add_file("big", filename, zipped(files, content))
    return world.spec("big")


def test_a_released_lock_is_current_and_lock_adds_the_metadata_without_touching_it(world, caplog):
    whole, lock = path_of(world).read_text(), world.path.read_bytes()
    forget(world)
    world.pypi.add("click", "9.0")
    world.lock(check=True)
    (report,) = pipeline.lock(world.project, Selection(), LockOptions())
    assert (path_of(world).read_text(), world.path.read_bytes(), report.written) == (whole, lock, False)
    assert "metadata.json" in caplog.text
    assert facts_of(world)["pip"].provides == {"pip": "24.0"}

    world.empty_cache()
    asked = len(world.pypi.requests + world.conda.requests)
    assert world.is_settled()
    assert len(world.pypi.requests + world.conda.requests) == asked


@pytest.mark.online
def test_metadata_moves_no_pin_of_a_released_lock_even_one_that_now_breaks_ray(tmp_path, imagebuild):
    root = shutil.copytree(REPOSITORY / "tests/released/312e941/project", tmp_path / "project")
    folder, chosen = root / "lockfiles/ray-serve/linux-amd64", ["ray-serve", "--platform", "linux/amd64"]
    before = {file: file.read_bytes() for file in folder.iterdir()}
    lock = Project(root).read_lock("ray-serve", Platform.AMD64)
    assert lock.main.versions()["uvloop"] == "0.24.0"
    assert "imagebuild lock ray-serve --metadata" in imagebuild(root, "sbom", *chosen).ok().stderr
    assert imagebuild(root, "lock", *chosen, "--metadata", "--upgrade").code == 2

    imagebuild(root, "lock", *chosen, "--metadata").ok()
    assert {file: file.read_bytes() for file in before} == before
    facts = read_metadata(Project(root), "ray-serve", Platform.AMD64).files.values()
    assert next(each for each in facts if each.name == "uvloop").licenses

    spec = root / "images/ray-serve.toml"
    spec.write_text(spec.read_text().replace('"3.11"', '"3.12"'))
    assert imagebuild(root, "lock", *chosen, "--metadata").code == 1


def test_a_large_wheel_is_read_in_parts_and_gives_what_the_whole_file_gives(world):
    pin = add_big_wheel(world).pin("big")
    assert [(each.name, each.version, each.licenses) for each in facts_of(world)["big"].contains] == [
        ("org.acme:log", "2.1", ("MIT",)),
        ("old-one", "0.1", ("ISC",)),
    ]
    whole = path_of(world).read_text()
    forget(world)
    world.pypi.requests.clear()
    world.lock()
    spans = [
        each.headers["Range"]
        for each in world.pypi.requests
        if pin.file in each.path and each.method == "GET"
    ]
    assert 0 < sum(int(last) - int(first) for first, last in (s[6:].split("-") for s in spans)) < pin.size / 2
    assert not world.project.cache.files.has(pin.sha256)

    path_of(world).unlink()
    assert world.fetch_afresh()
    world.lock()
    assert path_of(world).read_text() == whole


def test_an_sdist_and_a_repository_have_their_licences_and_a_removed_package_goes(world, tmp_path):
    files = project_files("packed", "1.0") | {"PKG-INFO": metadata("packed", "1.0") + "License: MIT\n"}
    world.pypi.add_file("packed", *sdist("packed", "1.0", files))
    project = '[project]\nname = "cloned"\nversion = "1.0"\nlicense = "ISC"\n'
    commit(tmp_path / "cloned", {"pyproject.toml": project})
    world.pypi.add("wheel", "0.45")
    world.spec("packed", f"cloned @ git+{(tmp_path / 'cloned').as_uri()}").lock()
    assert [facts_of(world)[name].licenses for name in ("packed", "cloned")] == [("MIT",), ("ISC",)]
    world.spec().lock()
    assert not {"packed", "cloned"} & facts_of(world).keys()


def test_with_no_network_it_warns_and_a_later_lock_adds_the_rest(world, caplog, monkeypatch):
    whole = path_of(world).read_text()
    forget(world)
    with unanswered_address() as address, monkeypatch.context() as offline:
        offline.setenv("IMAGEBUILD_PIP_MIRROR", f"http://{address}/simple")
        world.lock()
    assert caplog.text.count("lacks the metadata of") == 1
    assert {"python", "ray"} & facts_of(world).keys() == {"python"}
    world.lock()
    assert path_of(world).read_text() == whole


def test_a_current_lock_does_not_wait_for_a_silent_source(world, caplog, monkeypatch):
    forget(world)
    monkeypatch.setattr(writing, "PATIENCE_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("IMAGEBUILD_CONDA_MIRROR", f"http://127.0.0.1:{silent.getsockname()[1]}")
        world.lock()
    assert "conda-forge does not answer within 0.3 s" in caplog.text


def test_a_file_that_is_gone_or_replaced_costs_only_its_own_facts(world, caplog):
    forget(world)
    world.pypi.drop("click", "8.1")
    (path,) = (each for each in world.pypi.files if "/aiohttp-" in each)
    world.pypi.files[path] = world.pypi.files[path][::-1]
    world.lock()
    assert "click 8.1: pypi no longer has it" in caplog.text
    assert "aiohttp 3.11: pypi serves another file" in caplog.text
    assert {"click", "aiohttp", "ray"} & facts_of(world).keys() == {"ray"}


def test_a_package_that_cannot_be_unpacked_is_a_warning(world, caplog):
    lock = world.lock()
    (path := world.root / "broken").write_bytes(zipped({"info-broken-1-0.tar.zst": "no zstd"}))
    pin = conda("broken", "1").model_copy(update={"sha256": world.project.cache.files.adopt(path).name})
    write_for(world.project, lock.model_copy(update={"installer": pin}))
    assert "lacks the metadata of broken 1: it cannot be read" in caplog.text


def test_a_damaged_file_is_written_again_and_a_newer_one_is_left(world, caplog):
    whole = (path := path_of(world)).read_text()
    path.write_text(whole.replace("\n", "\n<<<<<<< HEAD\n", 1))
    world.lock(check=True)
    world.lock()
    assert "metadata.json:2: the file is damaged: it has a merge conflict" in caplog.text
    assert path.read_text() == whole
    path.write_text('{"format": 2}')
    world.lock()
    assert (json.loads(path.read_text()), "Upgrade imagebuild" in caplog.text) == ({"format": 2}, True)


@pytest.mark.parametrize("compression", ["gzip", "xz", "zstd", "none"])
def test_a_deb_gives_its_source_and_its_own_copyright_file(compression):
    files = {"usr/share/doc/a/copyright": "License: ISC", "usr/share/doc/libb1/copyright": COPYRIGHT}
    built = deb("libb1", "1:2+b1", files=files, source="b (2)", compression=compression)
    facts = deb_facts(io.BytesIO(built.content), DebianPackage.model_construct(name="libb1"))
    assert (facts.source, facts.source_version, facts.licenses) == ("b", "2", ("GPL-2.0-or-later",))


def test_a_base_image_has_what_its_last_layer_leaves(tmp_path):
    def stanza(name, status="install ok installed"):
        return f"Package: {name}\nStatus: {status}\nArchitecture: all\nVersion: 1\nSource: src\n\n"

    site_packages, cache = "usr/local/lib/python3.11/site-packages", Cache(tmp_path)
    first = {
        "usr/lib/os-release": b'VERSION_ID="25.10"\n',
        "var/lib/dpkg/status": stanza("old").encode(),
        "usr/share/doc/a/copyright": COPYRIGHT.encode(),
        "usr/share/doc/b": link("a"),
        **{f"{site_packages}/{n}-1.dist-info/METADATA": metadata(n, "1").encode() for n in ("kept", "gone")},
    }
    status = stanza("a") + stanza("b") + stanza("old", "deinstall ok config-files")
    second = {"var/lib/dpkg/status": status.encode(), f"{site_packages}/.wh.gone-1.dist-info": b""}
    layers = []
    for entries in (first, second):
        (tmp_path / "layer").write_bytes(tar_of(entries, "w:gz"))
        layers.append(LockedFile.model_construct(sha256=cache.files.adopt(tmp_path / "layer").name))
    facts = base_facts(cache, base().model_copy(update={"layers": layers}))
    assert facts.release == "25.10"
    assert [(each.name, each.source, each.licenses or each.licenses_of) for each in facts.contains] == [
        ("a", "src", ("GPL-2.0-or-later",)),
        ("b", "src", "a"),
        ("kept", None, None),
    ]


@pytest.mark.parametrize(("card", "licenses"), [(b"---\nlicense: mit\n---\n", ("MIT",)), (None, ())])
def test_a_model_has_the_licence_of_its_card(tmp_path, hub, card, licenses):  # noqa: F811
    hub.files |= {"README.md": card} if card else {}
    target = made_up(tmp_path, MINIMAL + '[[download]]\nhf = "team/model"\n')
    empty = target.lock.main.model_copy(update={"pip": (), "conda": ()})
    project = Project(tmp_path, replace(Project().settings, cache_dir=tmp_path / "cache"))
    write_for(project, with_lock(target, main=empty, installer=None).lock)
    assert [each.licenses for each in read_metadata(project, "app", target.platform).files.values()] == [
        licenses
    ]


def test_any_part_of_a_remote_file_is_read_rightly_with_ranges_or_without():
    pin = LockedFile(name="a", version="1", source="index", file="a", size=len(NOISE), sha256=sha256(NOISE))
    places = st.integers(0, len(NOISE))
    with Files() as ranged, Server(lambda request: Reply(body=NOISE)) as plain:
        ranged.files["/a"] = NOISE

        @settings(max_examples=15)
        @given(st.sampled_from([ranged, plain]), st.lists(st.tuples(places, places), min_size=1, max_size=3))
        def check(server, reads):
            with ranges.open_remote(Remote(f"{server.url}/a"), pin, in_parts=True) as file:
                for start, size in reads:
                    file.seek(start - len(NOISE), io.SEEK_END)
                    assert file.read(size) == NOISE[start : start + size]

        check()


def test_a_file_that_is_too_large_to_read_waits_until_it_is_fetched(world, caplog, monkeypatch):
    add_big_wheel(world).lock()
    forget(world)
    monkeypatch.setattr(ranges, "MAX_WHOLE_BYTES", 100_000)
    world.lock()
    assert "big" not in facts_of(world)
    assert "Run imagebuild fetch, and then imagebuild lock --metadata." in caplog.text
    assert world.fetch_afresh()
    world.lock()
    assert "big" in facts_of(world)
