"""`push --sources` and `--sources-from`, with made-up locks and a real registry."""

import json
import shutil
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from builder.adapters.sources.fetcher import Fetcher
from builder.errors import InputError, RefusedError, SurroundingsError
from builder.model import oci
from builder.model.lock import DownloadedFile, LockedDownload, LockedFile, PipPackage
from builder.project import Project
from builder.stages.publish import sources_artifact
from builder.stages.publish.locked_files import store_locked_files
from tests import servers
from tests.indexes import Files
from tests.made_up_locks import DOWNLOADS, base, conda, deb, digest, made_up, pin, wheel, with_lock
from tests.samples import MINIMAL
from tests.stages.publish.images import log_in, read_back, tags_of
from tests.stored_sources import fill_cache, registry_alone

CURL, WGET = deb("curl"), deb("wget")


@pytest.fixture
def root(tmp_path):
    return tmp_path / "project"


@pytest.fixture
def mirror(monkeypatch):
    with Files() as server:
        for kind in ("pip", "conda", "debian"):
            monkeypatch.setenv(f"IMAGEBUILD_{kind.upper()}_MIRROR", server.url)
        yield server


@pytest.fixture
def app(root, mirror):
    return cached(made_up(root, MINIMAL, debs=[CURL]))


def cached(target):
    fill_cache(Project().cache, target.lock)
    return target


def empty_cache():
    shutil.rmtree(Project().cache.root)


def store(target, repository, *also_in):
    [report] = store_locked_files(Project(), [target], repository, also_in)
    return report


def fetcher(target, *repositories):
    chosen = replace(Project().settings, sources_from=" ".join(repositories))
    return Fetcher.of(chosen, target.definition, target.lock)


def fetch(target, *repositories):
    return fetcher(target, *repositories).fetch(target.lock.files())


def with_every_kind(root):
    tool = wheel("setuptools")
    built = pin(PipPackage, "built", "1", "pypi", "built-1.tar.gz", build_requires=(tool,))
    cloned = pin(PipPackage, "cloned", "1", "git-0123456789", "cloned-1.tar.gz", commit="a" * 40)
    pip = [built, cloned, wheel("local", source="file"), wheel("torch", "2+cpu", "pytorch-cpu")]
    debs = [CURL, deb("vendored", source="acme"), deb("libc6", source="ubuntu-security")]
    target = made_up(root, MINIMAL + DOWNLOADS, pip=pip, debs=debs)
    blobs = {
        name: pin(LockedFile, "base", "1", "base", name) for name in ("manifest.json", "config", "layer")
    }
    parts = {"manifest": blobs["manifest.json"], "config": blobs["config"], "layers": (blobs["layer"],)}
    *others, model = sorted(target.lock.downloads, key=lambda each: each.kind == "hf")
    empty = model.files[0].model_copy(update={"file": "empty", "size": 0, "sha256": digest("")})
    model = model.model_copy(update={"files": (*model.files, empty)})
    return with_lock(
        target, base=base().model_copy(update=parts), downloads=(*others, model), conda=(conda("c"),)
    )


def test_every_kind_of_file_outlives_garbage_collection_and_its_source(root, tmp_path, monkeypatch):
    monkeypatch.setattr(sources_artifact, "FILES_IN_A_MANIFEST", 5)
    target, folder = cached(with_every_kind(root)), tmp_path / "registry"
    files = target.lock.files()
    with servers.running_registry(folder) as registry:
        report = store(target, f"{registry}/team/sources")
        assert (report.files, report.files_pushed) == (len(files), len(files) - 1)
        assert report.bytes_pushed == sum(file.size for file in files)
    servers.output_of("docker-registry", "garbage-collect", "--delete-untagged", folder / "registry.yml")
    empty_cache()
    with servers.running_registry(folder) as registry, registry_alone(f"{registry}/team/sources") as env:
        index = report.reference.partition("@")[2]
        assert read_back(f"docker://{registry}/team/sources@{index}", tmp_path) == index
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        assert fetch(target, env["IMAGEBUILD_SOURCES_FROM"]) == report.bytes_pushed
    assert all(Project().cache.files.verify(file.sha256) for file in files)


def test_only_new_files_are_downloaded_and_sent_and_no_tag_moves(root, app, mirror, registry):
    first = store(app, repository := f"{registry}/team/sources")
    tags = tags_of(repository)
    empty_cache()
    assert store(app, repository) == replace(first, files_pushed=0, bytes_pushed=0)
    assert (tags_of(repository), mirror.requests) == (tags, [])
    assert tags[0] == first.reference.partition("@")[0].rpartition(":")[2]

    mirror.files[f"/{WGET.file}"] = WGET.file.encode()
    second = store(made_up(root, MINIMAL, "other", debs=[CURL, WGET]), repository)
    assert (second.files, second.files_pushed, second.bytes_pushed) == (first.files + 1, 1, WGET.size)
    assert [request.path for request in mirror.requests] == [f"/{WGET.file}"]
    assert set(tags) < set(tags_of(repository))


@pytest.mark.parametrize("same_machine", [True, False])
def test_another_repository_of_the_registry_mounts_the_files(root, app, tmp_path, tokens, same_machine):
    with servers.running_registry(tmp_path / "registry", auth=tokens.auth) as registry:
        log_in(tmp_path, auths={registry: {"auth": servers.BASIC.removeprefix("Basic ")}})
        store(app, f"{registry}/team/app")
        other, also_in = made_up(root, MINIMAL, "other", debs=[CURL, WGET]), []
        if not same_machine:
            empty_cache()
            also_in = [f"{registry}/team/absent", f"{registry}/team/app"]
        assert store(cached(other), f"{registry}/team/other", *also_in).files_pushed == 1
        empty_cache()
        assert fetch(other, f"{registry}/team/other") == sum(file.size for file in other.lock.files())


def test_what_one_repository_lacks_comes_from_the_next_and_then_from_its_source(root, app, mirror, registry):
    store(app, f"{registry}/first")
    store(cached(made_up(root, MINIMAL, "other", debs=[WGET])), f"{registry}/second")
    empty_cache()
    new = deb("new")
    mirror.files[f"/{new.file}"] = new.file.encode()
    all_three = made_up(root, MINIMAL, "third", debs=[CURL, WGET, new])
    assert fetch(all_three, f"{registry}/first", f"{registry}/second")
    assert [request.path for request in mirror.requests] == [f"/{new.file}"]


def test_repair_still_sees_that_the_source_has_dropped_a_stored_file(root, mirror, registry):
    store(app := cached(made_up(root, MINIMAL, debs=[CURL, WGET])), repository := f"{registry}/sources")
    empty_cache()
    mirror.files[f"/{WGET.file}"] = WGET.file.encode()
    assert fetcher(app, repository).gone([CURL, WGET]) == [CURL]
    fetch(app, repository)
    assert fetcher(app, repository).gone([CURL, WGET]) == [CURL]


def test_a_wrong_blob_is_refused(app, tmp_path, registry):
    store(app, f"{registry}/sources")
    empty_cache()
    [blob] = (tmp_path / "registry").glob(f"**/blobs/**/{CURL.sha256}/data")
    blob.write_bytes(blob.read_bytes()[::-1])
    with pytest.raises(
        RefusedError, match=rf"(?s){CURL.filename} has the wrong hash.*{registry}/sources served"
    ):
        fetch(app, f"{registry}/sources")
    assert not Project().cache.files.has(CURL.sha256)


def test_a_file_that_is_damaged_in_the_cache_is_not_stored(app, registry):
    path = Project().cache.files.path(CURL.sha256)
    shutil.copy2(path, good := path.with_name("good"))
    path.write_bytes(good.read_bytes()[::-1])
    shutil.copystat(good, path)
    with pytest.raises(SurroundingsError, match="damaged in the cache"):
        store(app, f"{registry}/sources")
    assert not path.exists()


def test_one_error_says_where_it_looked_and_lists_the_ways_out(root, mirror, registry, tmp_path, imagebuild):
    store(cached(made_up(root, MINIMAL, "other")), f"{registry}/sources")
    made_up(root, f'{MINIMAL}[[download]]\nurl = "{mirror.url}/tool"\nto = "/tool"\n', debs=[CURL])
    with (
        servers.running_registry(tmp_path / "locked", auth=servers.htpasswd_auth(tmp_path)) as locked,
        servers.unanswered_address() as nobody,
    ):
        log_in(tmp_path, auths={locked: {"auth": servers.basic("ci", "wrong").removeprefix("Basic ")}})
        names = [f"{registry}/sources", f"{registry}/sauces", f"{locked}/sources", f"{nobody}/sources"]
        done = imagebuild(root, "fetch", "app", "--json", *(f"--sources-from={name}" for name in names))
    cause, remedy = done.json["error"].values()
    expected = [
        f"debian no longer has {CURL.filename}",
        "the source of the download tool no longer has tool",
        f"{names[0]} does not have them",
        f"{names[1]} is of no help: there is no such repository",
        f"{names[2]} is of no help: {locked} does not let the login in",
        f"{names[3]} is of no help: cannot reach",
        "Debian's snapshot service was not asked",
    ]
    assert [line[: len(start)] for line, start in zip(cause.splitlines(), expected, strict=True)] == expected
    assert all(
        way in remedy for way in ("--sources-from", "bundle", "mirror", "--repair", "changes the digest")
    )
    assert (done.code, done.stderr.count("cannot take locked files")) == (1, 3)


@pytest.mark.parametrize("command", ["fetch", "build"])
def test_a_tag_is_no_repository(root, app, imagebuild, command):
    done = imagebuild(
        root, command, "--sources-from", "localhost/sources:latest", "--platform", "linux/amd64"
    )
    assert (done.code, "Name only the repository: localhost/sources" in done.stderr) == (2, True)
    with pytest.raises(InputError, match="has a tag"):
        store(app, "localhost/sources:latest")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(count=st.integers(0, 1200), name=st.text("aé😀 ", max_size=9), length=st.integers(0, 500))
def test_the_manifests_fit_any_registry_whatever_the_lock(app, count, name, length):
    files = [
        DownloadedFile(
            name="m", version="1", source="m", file=f"{n}{name * length}", size=n, sha256=digest(str(n))
        )
        for n in range(count + 1)
    ]
    target = with_lock(app, downloads=(LockedDownload(kind="hf", files=files),))
    *manifests, (tag, index, _) = documents = sources_artifact.tagged_documents(target)
    parts = [json.loads(content)["layers"] for _, content, _ in manifests]
    assert all(0 < len(part) <= 127 for part in parts)
    assert all(len(content) < 4_000_000 and each.startswith(tag) for each, content, _ in documents)
    wanted = sorted(f"sha256:{file.sha256}" for file in target.lock.files() if file.size)
    assert sorted(layer["digest"] for part in parts for layer in part) == wanted
    listed = [entry["digest"] for entry in json.loads(index)["manifests"]]
    assert listed == [oci.digest_of(content) for _, content, _ in manifests]
