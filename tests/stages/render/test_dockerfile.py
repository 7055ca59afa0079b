import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from builder.stages.render.dockerfile import words
from tests.conftest import REPOSITORY

DOCKERFILE = "build/ray-serve/linux-amd64/Dockerfile"
INJECTION = """a" $(id) `id` ${HOME} \\\nRUN touch /owned\r\nUSER root \\"""


def assert_hadolint_passes(*dockerfiles):
    hadolint = Path(sys.executable).with_name("hadolint")
    done = subprocess.run([hadolint, "--no-color", *dockerfiles], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


@pytest.fixture
def project(tmp_path):
    for folder in ("images", "lockfiles"):
        shutil.copytree(REPOSITORY / folder, tmp_path / folder)
    return tmp_path


@pytest.fixture
def render(project, imagebuild):
    """With more tables in the spec of `ray-serve`."""
    spec = project / "images/ray-serve.toml"
    original = spec.read_text()

    def render(**tables):
        spec.write_text(f"{original}\n{tomlkit.dumps(tables)}")
        return imagebuild(project, "render", "ray-serve", "--platform", "linux/amd64", "--locked")

    return render


def instructions(path):
    lines = re.sub(r"\\[ \t]*\n", "", path.read_bytes().decode()).split("\n")
    return [line for line in lines if line and not line.startswith("#")]


def test_hadolint_passes_for_every_committed_image(project, imagebuild):
    images = imagebuild(project, "render", "--all", "--locked", "--json").ok().json["images"]
    assert {image["name"] for image in images} >= {"ray-serve", "ray-torch-cuda"}
    assert_hadolint_passes(*(project / image["dockerfile"] for image in images))


def test_the_dockerfile_names_neither_its_folder_nor_a_host_and_git_ignores_it(project, render):
    render().ok()
    text = (project / DOCKERFILE).read_text()
    assert str(project) not in text
    assert "://" not in text
    subprocess.run(["git", "init", "--quiet"], cwd=project, check=True)
    assert subprocess.run(["git", "check-ignore", "--quiet", DOCKERFILE], cwd=project).returncode == 0


def test_a_newline_quote_or_substitution_adds_no_instruction(project, render):
    def rendered(text):
        path = "/" + text.partition("\n")[0]
        done = render(
            runtime={"env": {"VALUE": text}, "workdir": path},
            copy=[{"from": "minimal-example.yml", "to": f"{path}/"}],
            run=[{"command": text}],
        )
        return instructions(project / DOCKERFILE), done.ok().stderr

    (tame, _), (lines, warnings) = rendered("tame"), rendered(INJECTION)
    assert [line.split()[0] for line in lines] == [line.split()[0] for line in tame]
    assert json.loads([line for line in lines if line.startswith("RUN")][-1][4:])[-1] == INJECTION
    assert r'VALUE="a\" \$(id) `id` \${HOME} \\\\nRUN touch /owned\\r\\nUSER root \\"' in "".join(lines)
    assert "cannot hold a line break" in warnings


@given(st.lists(st.text()))
def test_any_command_is_one_line_of_json(command):
    assert json.loads(words(command)) == command
    assert not re.search("[\r\n]", words(command))


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"copy": [{"from": "absent", "to": "/app"}]}, "absent"),
        ({"runtime": {"ca-certificates": ["absent.crt"]}}, "absent.crt"),
        ({"runtime": {"ca-certificates": ["minimal-example.yml"]}}, "holds no valid certificate"),
        ({"runtime": {"workdir": "/a\nRUN id"}}, "on one line"),
    ],
)
def test_bad_input_is_named_with_its_line_and_the_old_dockerfile_stays(project, render, tables, cause):
    render().ok()
    before = (project / DOCKERFILE).read_text()
    done = render(**tables)
    assert done.code == 2
    assert re.search(rf"error: images/ray-serve.toml:\d+: .*{cause}", done.stderr, re.DOTALL)
    assert (project / DOCKERFILE).read_text() == before


def test_a_file_that_a_layer_would_read_as_a_deletion_is_refused_and_a_pipe_is_left_out(project, render):
    (project / "app").mkdir()
    os.mkfifo(project / "app/pipe")
    assert "nothing to copy" in render(copy=[{"from": "../app", "to": "/app"}]).ok().stderr
    (project / "app/.wh.passwd").touch()
    done = render(copy=[{"from": "../app", "to": "/etc"}])
    assert (done.code, "app/.wh.passwd" in done.stderr) == (2, True)
