import pytest
from typer.testing import CliRunner

from builder.cli.app import app
from tests.cli.test_help import COMMANDS

SINGLE = [
    (path, option.opts)
    for path, command in COMMANDS.items()
    for option in command.params
    if option.param_type_name == "option" and not (option.is_flag or option.multiple)
]


@pytest.mark.parametrize(("path", "flags"), SINGLE, ids=" ".join)
def test_two_values_for_an_option_that_takes_one_are_refused(path, flags):
    done = CliRunner().invoke(app, [*path, flags[0], "1", flags[-1], "2"])
    assert (done.exit_code, f"'{flags[0]}' takes one value" in done.output) == (2, True)


def test_the_same_value_twice_and_a_repeatable_option_are_accepted(imagebuild, tmp_path):
    arguments = ["check", "-", "--name", "a", "--name=a", "--group", "g", "--group", "h", "--json", "--json"]
    assert "there is no image a" in imagebuild(tmp_path, *arguments).json["error"]["message"]
    assert "takes one value" in imagebuild(tmp_path, *arguments, "--name=b").json["error"]["message"]
