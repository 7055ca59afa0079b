import re
import shlex
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from builder.cli.app import app

ROOT = typer.main.get_command(app)


def below(command, path=()):
    yield path, command
    for name, each in getattr(command, "commands", {}).items():
        yield from below(each, (*path, name))


COMMANDS = dict(below(ROOT))


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_help_has_an_example_whose_options_exist(path):
    done = CliRunner().invoke(app, [*path, "--help"])
    assert done.exit_code == 0
    assert ("--json" in done.output) or hasattr(COMMANDS[path], "commands")
    examples = re.findall(
        r"imagebuild ([^\n|&>)]+)", done.output.partition("Example")[2].partition("\n\n")[0]
    )
    assert examples
    for example in examples:
        words = shlex.split(re.sub(r"^-C \S+ ", "", example), comments=True)
        used = COMMANDS.get(tuple(words[:2])) or COMMANDS[words[0],]
        known = {name for option in used.params for name in option.opts}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known


def test_help_loads_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-Ximporttime", "-m", "builder", "--help"], capture_output=True, text=True
    )
    loaded = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert "typer" in loaded
    assert not loaded & {"docker", "jinja2", "pydantic", "pytest", "rattler", "requests", "yaml"}


@pytest.mark.parametrize(
    "arguments", [("build", "--nonsense"), ("-C", "absent", "list"), ("render",), ("push",)]
)
def test_bad_usage_exits_2_and_is_json_when_asked(imagebuild, tmp_path, arguments):
    assert imagebuild(tmp_path, *arguments).code == 2
    done = imagebuild(tmp_path, *arguments, "--json")
    assert (done.code, sorted(done.json["error"])) == (2, ["message", "remedy"])
