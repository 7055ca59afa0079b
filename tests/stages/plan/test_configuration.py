import subprocess
from dataclasses import replace

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from builder.errors import InputError
from builder.model.activation import read_activation
from builder.model.platform import Platform
from builder.model.runtime import expanded, search_path
from builder.model.target import Target
from builder.project import Project
from builder.stages.plan.configuration import check_variables, run_variables, settings_files, variables
from tests.conftest import REPOSITORY
from tests.samples import MINIMAL

ACTIVATION = {
    "PROJ_DATA": "/opt/python/share/proj",
    "MODE": "on",
    "PATH": f"/opt/python/gems:{search_path()}",
}


@pytest.fixture
def target(load, tmp_path):
    def target(env, parent=None, **known):
        def table(env):
            return tomlkit.dumps({"runtime": {"env": env}})

        spec = f'extends = "parent.toml"\n{MINIMAL}[envs.other]\n{table(env)}'
        lock = Project(REPOSITORY).read_lock("ray-serve", Platform.AMD64)
        return Target(load(spec, **{"parent.toml": table(parent or {})}), lock, tmp_path, **known)

    return target


@pytest.mark.parametrize(
    ("text", "over_something", "over_nothing"),
    [
        ("/a:$X", "/a:/b", "/a"),
        ("${X}:/a", "/b:/a", "/a"),
        ("/a:$X:/c", "/a:/b:/c", "/a:/c"),
        ("$X", "/b", ""),
        ("$X -O2", "/b -O2", "-O2"),
        ("/a:$X/c", "/a:/b/c", "/a:/c"),
        ("/a${X:+:${X}}", "/a:/b", "/a"),
        ("${X:-/a}", "/b", "/a"),
        ("$XY:$Y:${Y}:$(X):$", "$XY:$Y:${Y}:$(X):$", "$XY:$Y:${Y}:$(X):$"),
    ],
)
def test_only_a_variables_own_name_expands_and_leaves_no_empty_entry(text, over_something, over_nothing):
    assert (expanded("X", text, "/b"), expanded("X", text, "")) == (over_something, over_nothing)


@given(st.text(min_size=1))
def test_the_value_below_stays_text(below):
    assert expanded("X", "/a:${X}", below) == f"/a:{below}"


def test_a_name_stands_for_the_parents_value_and_then_for_the_images(target):
    own = {"PATH": "/child:$PATH", "PYTHONPATH": "${PYTHONPATH}:/child", "PROJ_DATA": "/child:$PROJ_DATA"}
    parent = {"PATH": "/parent:$PATH", "PYTHONPATH": "/parent:$PYTHONPATH"}
    made = target(own, parent, activation=ACTIVATION, base_variables={"PYTHONPATH": "/base", "TEAM": "x"})
    found = variables(made)
    assert found["PATH"] == f"/child:/parent:{ACTIVATION['PATH']}"
    assert found["PYTHONPATH"] == "/parent:/base:/child"
    assert found["PROJ_DATA"] == "/child:/opt/python/share/proj"
    assert variables(replace(made, base_variables={}))["PYTHONPATH"] == "/parent:/child"
    assert f"PATH={found['PATH']}\n" in settings_files(made)["etc/profile.d/imagebuild.sh"].decode()


def test_the_spec_wins_over_activation_but_not_for_run_commands(target):
    made = target({"MODE": "off"}, activation=ACTIVATION)
    assert (variables(made)["MODE"], run_variables(made)["MODE"]) == ("off", "on")


def test_a_path_with_no_shell_is_refused(target):
    with pytest.raises(InputError, match=r"spec.toml:\d+: this PATH lacks /usr/bin"):
        check_variables(target({"PATH": "/home/ray/bin"}))


@pytest.mark.parametrize(
    ("path", "warning"),
    [("/usr/bin:/bin", "lacks /opt/python/bin"), ("$HOME/bin:$PATH", "$HOME stays text"), ("/a:$PATH", None)],
)
def test_a_path_that_is_likely_wrong_gets_a_warning(target, caplog, path, warning):
    check_variables(target({"PATH": path}))
    assert warning in caplog.text if warning else not caplog.text


@pytest.mark.parametrize(("start", "inside"), [("/opt/python/share/proj", "none"), ("/pods", "/pods")])
def test_a_baked_env_drops_what_points_into_the_main_env_and_restores_it(target, start, inside):
    files = settings_files(target({}, activation=ACTIVATION))
    show = b'echo "${PROJ_DATA-none}"\n'
    folders = (f"opt/conda/envs/other/etc/conda/{name}.d" for name in ("activate", "deactivate"))
    script = b"".join(files[f"{folder}/000-imagebuild.sh"] + show for folder in folders)
    said = subprocess.check_output(["/bin/sh", "-euc", script], env={"PROJ_DATA": start}, text=True)
    assert said.split() == [inside, start]


def test_activation_keeps_what_the_scripts_set_and_names_what_an_image_cannot_hold():
    start = {"PATH": "/bin", "GONE": "1", "SAME": "1"}
    noise = "CONDA_PREFIX _CONDA_SET_A CONDA_BACKUP_CC A_CONDA_BACKUP A_OLD A_PREV SHLVL _ BASH_FUNC_f%%"
    output = b"SAME=1\0A=a=\nb\0KEEP_OLD=1\0PATH=/new:/bin:/bin\0LD_LIBRARY_PATH=/lib:\0RAW=\xff\0"
    output += "".join(f"{name}=1\0" for name in noise.split()).encode()
    found = read_activation(start, output + b"NOW=1\0", output + b"NOW=2\0")
    assert found.variables == {"A": "a=\nb", "KEEP_OLD": "1", "PATH": "/new:/bin", "LD_LIBRARY_PATH": "/lib"}
    assert set(found.left_out) == {"GONE", "NOW", "RAW"}
    assert not read_activation(start, b"").finished
