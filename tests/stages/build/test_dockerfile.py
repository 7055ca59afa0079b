"""The rendered Dockerfile and `build` are two routes to the same files."""

import hashlib
import subprocess
import tarfile

import pytest

from benchmarks.baseline import buildkit_client
from benchmarks.measuring import BenchmarkError
from builder.adapters.engine import connect, unique_name
from tests.servers import output_of, program
from tests.stages.render.test_dockerfile import assert_hadolint_passes

pytestmark = [pytest.mark.engine, pytest.mark.online]


def files_of(image):
    """Everything but times, and which files are hard links to each other."""
    files = {}
    with connect().container(image, ["true"]) as container:
        command = [program("docker"), "export", container.name]
        with (
            subprocess.Popen(command, stdout=subprocess.PIPE) as export,
            tarfile.open(fileobj=export.stdout, mode="r|") as tar,
        ):
            for member in tar:
                content = (member.type, member.linkname)
                if member.isfile():
                    content = hashlib.file_digest(tar.extractfile(member), "sha256").hexdigest()
                state = (content, oct(member.mode), member.uid, member.gid)
                files[member.name] = files[member.linkname] if member.islnk() else state
    # The engine makes these mount points, and mounts over them.
    return {path: state for path, state in files.items() if path not in ("proc", "sys")}


def test_hadolint_passes_with_every_kind_of_step(sample):
    assert_hadolint_passes(sample.context / "Dockerfile")


@pytest.mark.slow
@pytest.mark.parametrize("builder", ["buildkit", "classic"])
def test_plain_docker_build_gives_the_files_and_settings_of_the_sealed_image(
    sample, sample_image, builder, monkeypatch
):
    try:
        docker = buildkit_client() if builder == "buildkit" else "docker"
    except BenchmarkError as error:
        pytest.skip(str(error))
    monkeypatch.setenv("DOCKER_BUILDKIT", str(int(builder == "buildkit")))
    assert_plain_build_matches(docker, sample.context, sample_image["tag"])


def assert_plain_build_matches(docker, context, sealed_tag):
    tag = unique_name("plain")
    output_of(docker, "build", "--network=none", "--force-rm", "--tag", tag, context)
    try:
        plain, sealed = files_of(tag), files_of(sealed_tag)
        settings = [connect().inspect(each)["Config"] for each in (tag, sealed_tag)]
    finally:
        connect().remove_image(tag)
    assert len(sealed) > 10_000
    assert {
        path: (plain.get(path), sealed.get(path))
        for path in sorted(plain.keys() | sealed.keys())
        if plain.get(path) != sealed.get(path)
    } == {}
    for each in settings:
        each["Env"].sort()
        each["Labels"].pop("dev.imagebuild.plan", None)
    for key in ("Env", "Labels", "User", "WorkingDir", "Entrypoint", "Cmd"):
        assert settings[0][key] == settings[1][key]
