import io
import secrets
import tarfile

import pytest

from builder.adapters.engine import connect


@pytest.fixture(scope="package")
def derive(serve_image):
    """Makes an image from ray-serve, with a script run as root and more variables."""
    engine, made = connect(), []
    base = engine.inspect(serve_image["tag"])["Config"]

    def derive(script="true", variables=None, files=None):
        tag = f"imagebuild-test-{secrets.token_hex(4)}"
        with engine.container(serve_image["tag"], ["sleep", "600"]) as container:
            if files:
                container.upload("/", archive_of(files))
            done = container.run(["bash", "-ec", script], user="0")
            assert done.code == 0, done.tail()
            settings = dict(setting.split("=", 1) for setting in base["Env"]) | (variables or {})
            config = {"Env": [f"{name}={value}" for name, value in settings.items()]}
            engine.api.commit(container.name, tag, conf=config)
        made.append(tag)
        return tag

    yield derive
    for tag in made:
        engine.remove_image(tag)


def archive_of(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, text in files.items():
            member = tarfile.TarInfo(path.lstrip("/"))
            member.size = len(text.encode())
            tar.addfile(member, io.BytesIO(text.encode()))
    return archive.getvalue()


@pytest.fixture(scope="package")
def verify(imagebuild, tmp_path_factory):
    """Runs `verify --json`, by default outside any project. The result has `report`, and `checks` by id."""

    def verify(*arguments, only=(), project=None, env=None):
        folder = project or tmp_path_factory.mktemp("elsewhere")
        picks = [word for check in only for word in ("--check", check)]
        # The summary of the CI job that runs these tests is no place for broken images.
        env = {"GITHUB_STEP_SUMMARY": ""} | (env or {})
        result = imagebuild(folder, "verify", "--json", *arguments, *picks, env=env)
        result.folder = folder
        if "images" in result.json:
            result.report = result.json["images"][0]
            result.checks = {check["id"]: check for check in result.report["checks"]}
        return result

    return verify
