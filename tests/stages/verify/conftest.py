import io
import secrets
import shutil
import subprocess
import sys
import tarfile

import pytest

from builder.adapters.engine import connect
from builder.model.platform import Platform

SITE = "site=$(echo /opt/python/lib/python3.??/site-packages)\n"


@pytest.fixture(scope="package")
def derive(request):
    """Makes an image from another, by default ray-serve: files, then a script as root, and variables.

    A variable whose value is None is unset.
    """
    engine, made = connect(), []

    def derive(script="true", variables=None, files=None, base=None, **config):
        base = base or request.getfixturevalue("serve_image")["tag"]
        made.append(tag := f"imagebuild-test-{secrets.token_hex(4)}")
        with engine.container(base, ["sleep", "600"]) as container:
            if files:
                container.upload("/", archive_of(files))
            done = container.run(["bash", "-ec", script], user="0")
            assert done.code == 0, done.tail()
            settings = (
                name if value is None else f"{name}={value}" for name, value in (variables or {}).items()
            )
            engine.api.commit(container.name, tag, conf={"Env": list(settings), **config})
        return tag

    yield derive
    for tag in reversed(made):
        engine.remove_image(tag)


def archive_of(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, content in files.items():
            data, member = (
                content.encode() if isinstance(content, str) else content,
                tarfile.TarInfo(path[1:]),
            )
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return archive.getvalue()


@pytest.fixture(scope="package")
def build(imagebuild, tmp_path_factory):
    """Builds a spec in a project of its own, and returns the project."""

    def build(name, spec, files=()):
        project = tmp_path_factory.mktemp(name)
        (project / "images").mkdir()
        (project / "images" / f"{name}.toml").write_text(spec)
        for file in files:
            shutil.copy(file, project / "images")
        imagebuild(project, "build").ok()
        return project

    return build


@pytest.fixture(scope="package")
def wheels(tmp_path_factory):
    """Downloads wheels for a Python, as files for `derive` under /wheels."""

    def wheels(python, *arguments):
        folder, machine = tmp_path_factory.mktemp("wheels"), Platform.of_machine().machine
        platforms = [f"--platform=manylinux{glibc}_{machine}" for glibc in ("2014", "_2_28", "_2_34")]
        options = ["--quiet", "--only-binary=:all:", f"--python-version={python}", f"--dest={folder}"]
        subprocess.run(
            [sys.executable, "-m", "pip", "download", *options, *platforms, *arguments], check=True
        )
        return {f"/wheels/{wheel.name}": wheel.read_bytes() for wheel in folder.iterdir()}

    return wheels


@pytest.fixture(scope="package")
def verify(imagebuild, tmp_path_factory):
    """Runs `verify --json`, by default outside any project. The result has `report`, and `checks` by id."""

    def verify(*arguments, only=(), project=None, env=None):
        folder = project or tmp_path_factory.mktemp("elsewhere")
        picks = [word for check in only for word in ("--check", check)]
        # The summary of the CI job that runs these tests is no place for broken images.
        env = {"GITHUB_STEP_SUMMARY": ""} | (env or {})
        # Other tests share the machine, so a check must not fail for being slow. A later --timeout wins.
        result = imagebuild(folder, "verify", "--json", "--timeout", "300", *arguments, *picks, env=env)
        result.folder = folder
        if "images" in result.json:
            result.report = result.json["images"][0]
            result.checks = {check["id"]: check for check in result.report["checks"]}
        return result

    return verify


def failure(run, check):
    """All that the report says of a check that must have failed."""
    result = run.checks[check]
    assert (run.code, result["status"]) == (1, "failed"), result
    assert result["remedy"]
    return " ".join(filter(None, (result["detail"], result["cause"], result["remedy"])))


def having(run, status):
    return {name for name, check in run.checks.items() if check["status"] == status}
