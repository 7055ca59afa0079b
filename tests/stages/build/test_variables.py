"""The activation variables of a real package, and of one made to use all that scripts do."""

import json

import pytest

from builder.adapters.engine import connect
from tests.indexes import Channels
from tests.stages.build.conftest import Copy

pytestmark = [pytest.mark.engine, pytest.mark.online, pytest.mark.slow]

SCRIPT = """
export _CONDA_SET_TOOL_DATA=old
[ -d "$CONDA_PREFIX/share/absent" ] && export TOOL_ABSENT=1
[ -f "$CONDA_PREFIX/share/tool" ] && export TOOL_DATA="$(dirname "$CONDA_PREFIX/share/tool")"
export PATH="$CONDA_PREFIX/tool/bin:$PATH" TOOL_MODE=package TOOL_PID=$$
"""


@pytest.fixture(scope="module")
def project(serve_project, serve_image, tmp_path_factory):
    project = Copy.of(serve_project, tmp_path_factory.mktemp("activation"))
    project.rename("test-activation")
    files = {"etc/conda/activate.d/tool.sh": SCRIPT, "etc/conda/env_vars.d/tool.json": '{"TOOL_JSON": "a b"}'}
    with Channels() as channels:
        channels.add("tool", "1", channel="team", files=files)
        project.set(
            sources={"conda": [{"name": "team", "url": f"{channels.url}/team"}]},
            packages={"conda": ["team::tool", "libxml2"]},
            runtime={"env": {"TOOL_MODE": "spec"}},
            run=[{"command": "printenv TOOL_DATA > /etc/seen"}],
        )
        project.run("lock").ok()
        project.built = project.run("build", "--json").ok()
    yield project
    connect().remove_image(project.built.json["images"][0]["tag"])


def test_they_are_set_in_every_shell_for_run_commands_and_in_the_dockerfile(project):
    with connect().container(project.built.json["images"][0]["tag"], ["sleep", "infinity"]) as container:
        for shell in ([], ["bash", "-lc", '"$@"', "-"]):
            dump = "import json, os; print(json.dumps(dict(os.environ)))"
            found = json.loads(container.run([*shell, "python", "-c", dump]).stdout)
            tools = {name: value for name, value in found.items() if "TOOL" in name}
            assert tools == {"TOOL_DATA": "/opt/python/share", "TOOL_JSON": "a b", "TOOL_MODE": "spec"}
            assert "/opt/python/tool/bin:/opt/python/bin:" in found["PATH"]
            assert "/opt/python/etc/xml/catalog" in found["XML_CATALOG_FILES"]
        assert container.run(["cat", "/etc/seen"]).stdout == "/opt/python/share\n"
        baked = "conda activate minimal-example; echo ${TOOL_DATA-none} $(which python)"
        said = container.run(["bash", "-lc", baked]).stdout
        assert said == "none /opt/conda/envs/minimal-example/bin/python\n"
    (project.context / "Dockerfile").unlink()
    project.run("render").ok()
    assert 'TOOL_DATA="/opt/python/share"' in (project.context / "Dockerfile").read_text()


def test_one_that_cannot_be_set_is_reported_by_build_and_by_verify(project):
    assert "TOOL_PID" in project.built.stderr
    done = project.run("verify", "--check", "shell", "--json")
    (shell,) = (each for each in done.json["images"][0]["checks"] if each["id"] == "shell")
    assert (done.code, shell["detail"].rpartition(": ")[2]) == (1, "TOOL_PID is unset with no shell")
