import subprocess

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from builder.errors import InputError
from builder.model.platform import Platform
from builder.model.target import Target
from builder.project import Project
from builder.stages.plan.commands import command_steps
from builder.stages.plan.configuration import HERMETIC_LABEL, image_config
from builder.stages.plan.steps import plan_image
from tests.conftest import REPOSITORY
from tests.samples import MINIMAL, write_files

TEXT = st.text(st.characters(codec="utf-8", exclude_categories=["Cc"]) | st.sampled_from("\n\t"))


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    root, lock = (
        tmp_path_factory.mktemp("project"),
        Project(REPOSITORY).read_lock("ray-serve", Platform.AMD64),
    )

    def target(**tables):
        write_files(root, {"images/a.toml": tomlkit.dumps(tomlkit.parse(MINIMAL).unwrap() | tables)})
        return Target(Project(root).definition("a"), lock, root / "build")

    return target


@given(st.lists(st.booleans(), max_size=100))
def test_commands_keep_their_order_and_share_no_step_with_the_network_that_they_lack(target, networks):
    runs = [{"command": f"echo {number}", "network": network} for number, network in enumerate(networks)]
    steps = list(command_steps(target(run=runs)))
    assert [{"command": each.words[-1], "network": s.network} for s in steps for each in s.commands] == runs
    assert len(runs) > 12 or len(steps) == len(runs)


@pytest.mark.parametrize("count", [13, 50, 100])
def test_many_commands_need_few_layers(target, count):
    assert len(list(command_steps(target(run=[{"command": "true"}] * count)))) <= 12


def test_more_layers_than_an_engine_can_stack_are_refused(target):
    runs = [{"command": "true", "network": bool(number % 2)} for number in range(100)]
    with pytest.raises(InputError, match=r"a\.toml: the image would have \d+ layers"):
        plan_image(target(run=runs))


@given(TEXT.filter(lambda text: text and "VALUE" not in text))
def test_a_commands_variable_stays_text(target, value):
    (step,) = command_steps(target(run=[{"command": 'printf %s "$VALUE"', "env": {"VALUE": value}}]))
    assert subprocess.check_output(step.commands[0].words).decode() == value


def test_a_command_can_extend_its_path(target):
    (step,) = command_steps(target(run=[{"command": "echo $PATH", "env": {"PATH": "/tool:$PATH"}}]))
    assert subprocess.check_output(step.commands[0].words).startswith(b"/tool:/opt/python/bin:")


@pytest.mark.parametrize(
    ("runtime", "expected"),
    [
        ({}, ("1000", None, ["bash"])),
        ({"user": "root", "cmd": []}, ("0", None, [])),
        ({"entrypoint": ["tini", "--"]}, ("1000", ["tini", "--"], [])),
        ({"entrypoint": []}, ("1000", [], ["bash"])),
    ],
)
def test_user_entrypoint_and_cmd(target, runtime, expected):
    config = image_config(target(runtime=runtime))
    assert (config["User"], config.get("Entrypoint"), config["Cmd"]) == expected


@pytest.mark.parametrize(("network", "label"), [(True, "false"), (False, None)])
def test_only_an_image_that_is_not_hermetic_has_the_label(target, network, label):
    config = image_config(target(run=[{"command": "true", "network": network}]))
    assert config["Labels"].get(HERMETIC_LABEL) == label
