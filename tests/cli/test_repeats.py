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
def test_no_option_drops_a_value_in_silence(path, flags):
    # With --help, a command that only warns does not go on to run.
    done = CliRunner().invoke(app, [*path, flags[0], "1", flags[-1], "2", "--help"])
    assert f"'{flags[0]}' takes one value" in done.output


@pytest.mark.parametrize(
    "words",
    [
        "init --from",
        "verify --image",
        "pin --image",
        "pin --name",
        "check --name",
        "check --address",
        "diff --against",
        "sbom --platform",
    ],
)
def test_two_things_to_work_on_are_refused(words):
    command, flag = words.split()
    done = CliRunner().invoke(app, [command, flag, "1", flag, "2"])
    assert (done.exit_code, f"Error: Option '{flag}' takes one value" in done.output) == (2, True)


def test_a_later_setting_wins_with_a_warning(imagebuild, tmp_path):
    for name in ("first", "last"):
        (tmp_path / name / "images").mkdir(parents=True)
        (tmp_path / name / f"images/{name}.toml").write_text('python = "3.11"\n[ray]\nversion = "2.50.1"\n')
    run = imagebuild(tmp_path, "-C", tmp_path / "first", "-C", tmp_path / "last", "list", "--json").ok()
    assert [image["name"] for image in run.json["images"]] == ["last"]
    assert "warning: Option '-C' takes one value, but was given several. The last one counts." in run.stderr


def test_the_same_value_twice_and_a_repeatable_option_are_accepted(imagebuild, tmp_path):
    arguments = ["check", "-", "--name", "a", "--name=a", "--group", "g", "--group", "h", "--json", "--json"]
    assert "there is no image a" in imagebuild(tmp_path, *arguments).json["error"]["message"]
    assert "takes one value" in imagebuild(tmp_path, *arguments, "--name=b").json["error"]["message"]
