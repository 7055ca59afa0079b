"""`[base] image`, on images that are made from `ray-serve`'s Debian layer and served on loopback."""

import json
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest

from builder import pipeline
from builder.adapters.engine import connect
from builder.adapters.sources import debian as sources_debian
from builder.adapters.sources.addresses import Sources
from builder.model import oci
from builder.model.platform import Platform
from builder.model.refreshing import RefreshOptions
from builder.project import Project, Selection
from builder.stages.refresh import trials
from builder.stages.verify.suite import verify_image
from tests.base_images import push_image
from tests.servers import running_registry
from tests.stages.build.conftest import PLATFORM, Copy

pytestmark = [pytest.mark.engine, pytest.mark.online]

SETTINGS = {
    "Env": ["PATH=/opt/company/bin:/usr/sbin:/usr/bin", "TEAM=search", "NVIDIA_VISIBLE_DEVICES=all"],
    "Labels": {"com.example.owner": "platform"},
    "User": "nobody",
}


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("registry")) as address:
        yield address


@pytest.fixture
def push_base(registry, serve_image, request):
    """Debian with these files on top, under this test's tag. Gives the reference and the manifest."""
    reference = f"{registry}/company/{request.node.originalname.replace('_', '-')}:stable"
    return partial(push_image, reference, serve_image["layers"][:1], SETTINGS)


@pytest.fixture
def project(serve_project, tmp_path):
    copy = Copy.of(serve_project, tmp_path / "project")
    copy.rename("test-base")
    return copy


@pytest.mark.slow
def test_an_image_is_built_on_the_base_as_it_is(project, push_base):
    files = {"opt/company/bin/hello": b"#!/bin/sh\necho hello\n"}
    reference, manifest = push_base(files)
    project.set(
        base={"image": reference},
        packages={"apt": ["file", "curl"]},
        runtime={"env": {"TEAM": "$TEAM,ranking"}},
        copy=[{"from": "minimal-example.yml", "to": "/opt/company"}],
        run=[{"command": "hello > /etc/greeting; test -f /opt/company/minimal-example.yml"}],
    )
    project.run("lock").ok()
    names = {package.name for package in project.lock.debian.packages}
    assert "file" in names
    assert not names & {"curl", "libc6"}, "the base has these"
    assert reference.split("/")[0] not in project.lock.to_json()

    image = project.run("build", "--json").ok().json["images"][0]
    try:
        assert [layer["digest"] for layer in image["layers"][:2]] == [
            each["digest"] for each in manifest["layers"]
        ]
        script = "hello; cat /etc/greeting; file -b /etc/greeting; id -un; echo $TEAM $NVIDIA_VISIBLE_DEVICES"
        with connect().container(image["tag"], ["sleep", "60"]) as container:
            said = container.run(["bash", "-lc", script]).stdout
        assert said.splitlines() == ["hello", "hello", "ASCII text", "ray", "search,ranking void"]
        assert connect().inspect(image["tag"])["Config"]["Labels"]["com.example.owner"] == "platform"
        project.run("verify", "--check", "shell", "--check", "requirements").ok()
    finally:
        connect().remove_image(image["tag"])
    digest = oci.digest_of(oci.canonical_json(manifest))
    assert (
        f"FROM {reference.removesuffix(':stable')}@{digest}" in (project.context / "Dockerfile").read_text()
    )

    # The lock stays while the tag moves, until an upgrade is asked for.
    before = project.lock
    _, moved = push_base(files | {"etc/patched": b""})
    project.run("lock").ok()
    assert project.lock == before
    project.run("lock", "--upgrade-package", "base").ok()
    assert f"sha256:{project.lock.base.layers[-1].sha256}" == moved["layers"][-1]["digest"]
    assert project.lock.main == before.main


@pytest.mark.slow
def test_refresh_follows_the_tag_and_holds_a_base_that_breaks_the_image(project, push_base, monkeypatch):
    def publish(script):
        reference, manifest = push_base({"opt/company/bin/hello": f"#!/bin/sh\n{script}\n".encode()})
        return reference, manifest["layers"][-1]["digest"].removeprefix("sha256:")

    def only_hello(tag, target, options):
        return verify_image(tag, target, replace(options, checks=["hello.py"]))

    def refresh():
        # The cut-off is so old that no pip or conda package moves.
        options = RefreshOptions(min_age=timedelta(days=3650))
        (report,) = pipeline.refresh(Project(project.root), Selection(), options)
        return [hold.package for hold in report.held_back], project.lock.base.layers[-1].sha256

    monkeypatch.setattr(trials, "verify_image", only_hello)
    reference, first = publish("true")
    project.set(base={"image": reference}, envs={}, ray={"version": ">=2.50", "extras": []})
    project.write(
        {"images/test-base.checks/hello.py": "def test_it(host):\n    host.check_output('hello')\n"}
    )
    project.run("lock").ok()
    publish("false")
    assert refresh() == (["Debian"], first)
    _, mended = publish("echo mended")
    assert refresh() == ([], mended)


@pytest.mark.skipif(not sources_debian.host_is_debian(), reason="it borrows this machine's Debian keyring")
def test_ubuntu_packages_come_from_the_archive_that_the_base_names(project, push_base):
    """Debian's archive stands in for Ubuntu's."""
    archives = Sources(Project().settings, project.cache).debian_archives
    sources = "deb {debian} bookworm main\ndeb {debian-security} bookworm-security main\n".format_map(
        archives
    )
    reference, _ = push_base(
        {
            "etc/os-release": b'ID=ubuntu\nID_LIKE=debian\nVERSION_CODENAME="bookworm"\n',
            "etc/apt/sources.list": sources.encode(),
            "usr/share/keyrings/ubuntu-archive-keyring.gpg": Path(sources_debian.KEYRING).read_bytes(),
        }
    )
    project.set(base={"image": reference}, packages={"apt": ["tree"]})
    project.run("lock").ok()
    (tree,) = project.lock.debian.packages
    assert tree.source.startswith("ubuntu")

    project.run("fetch").ok()
    project.move_to_own_cache()
    base = project.lock.base
    for file in (tree, base.manifest, base.config, *base.layers):
        project.cache.files.path(file.sha256).unlink()
    assert project.run("fetch", "--json").ok().json["images"][0]["bytes_downloaded"] >= tree.size
    assert json.loads(project.cache.files.path(base.manifest.sha256).read_text())["layers"]


OTHER = next(platform for platform in Platform if platform is not PLATFORM)


@pytest.mark.parametrize(
    ("files", "platform", "cause"),
    [
        ({"etc/os-release": b'ID=alpine\nPRETTY_NAME="Alpine Linux"\n'}, PLATFORM, "it is Alpine Linux"),
        ({"var/lib/.wh.dpkg": b""}, PLATFORM, "no release of Debian or Ubuntu with dpkg"),
        ({"opt/conda/bin/conda": b""}, PLATFORM, "has /opt/conda"),
        ({}, OTHER, f"does not exist for {PLATFORM}"),
    ],
)
def test_an_unfit_base_is_refused_at_its_line(project, push_base, files, platform, cause):
    before = project.lock
    project.set(base={"image": push_base(files, platform)[0]})
    done = project.run("lock")
    assert done.code == 2
    assert cause in done.stderr
    assert "images/test-base.toml:" in done.stderr
    assert project.lock == before
