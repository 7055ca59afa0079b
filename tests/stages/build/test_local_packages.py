import pytest

from builder.adapters.engine import connect
from tests.stages.build.conftest import rebuilt

pytestmark = [pytest.mark.engine, pytest.mark.online]

PYPROJECT = """\
[project]
name = "Team.Tools"
version = "1.2"
dependencies = ["pyyaml"]
scripts = { greet = "team_tools:main" }
"""


def test_a_local_folder_is_installed_and_its_edits_leave_the_lock_current(serve):
    serve.rename("test-local")
    serve.set(packages={"pip": ["../tools"]})
    code = "tools/src/team_tools/__init__.py"
    serve.write({"tools/pyproject.toml": PYPROJECT, code: "", "tools/src/team_tools/a.key": ""})
    serve.write({".dockerignore": "**/*.key"})
    serve.run("lock").ok()
    serve.build()

    serve.write({code: "def main():\n    print('hello')\n"})
    image = serve.run("build", "--json").ok().json["images"][0]
    try:
        assert rebuilt(image) == ["local-packages"]
        with connect().container(image["tag"], ["sleep", "60"]) as container:
            said = container.run(["bash", "-c", "greet && pip show --files team-tools"]).stdout
        assert said.startswith("hello\nName: team-tools\nVersion: 1.2\n")
        assert "team_tools/__init__.py" in said
        assert "a.key" not in said
        serve.run("verify", "--check", "requirements").ok()
    finally:
        connect().remove_image(image["tag"])
