"""The activator, in real shells, as Ray and users' scripts call it."""

import json
import shlex
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from builder.model.activation import read_variables
from builder.model.plan import Executable
from builder.stages.plan.activator import activating, activator_files
from tests.samples import write_files

START = {"PATH": "/usr/bin:/bin", "MODE": "pod", "LANG": "C.UTF-8"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("conda")
    for path, content in activator_files(str(root), sys.executable).items():
        write_files(root, {path: content})
        (root / path).chmod(0o755 if isinstance(content, Executable) else 0o644)
    files = {
        **{f"envs/{name}/conda-meta/history": "" for name in ("one", "two", "three")},
        "envs/one/etc/conda/activate.d/1.sh": "export ORDER=1 DATA=$CONDA_PREFIX/share",
        "envs/one/etc/conda/activate.d/2.sh": "export ORDER=${ORDER}2",
        "envs/one/etc/conda/deactivate.d/1.sh": "unset ORDER DATA",
        "envs/one/etc/conda/deactivate.d/2.sh": "export ORDER=left-over",
        "envs/one/etc/conda/env_vars.d/a.json": '{"MODE": "one", "new": "it\'s $HOME"}',
        "envs/not-an-env/file": "",
    }
    write_files(root, files)
    (root / "envs/one/bin").mkdir()
    (root / "envs/one/bin/python").symlink_to(sys.executable)
    return root


def shell(root, script, name="dash"):
    command = [name, "-ec", f". {root}/bin/../etc/profile.d/conda.sh && {script}"]
    return subprocess.run(command, env=START, capture_output=True)


def after(root, script, name="dash"):
    done = shell(root, f"{script} && env -0", name)
    assert done.returncode == 0, done.stderr
    return read_variables(done.stdout)


@pytest.mark.parametrize("name", ["dash", "bash"])
def test_an_env_is_activated_by_its_name_or_prefix(root, name):
    prefix = root / "envs/one"
    for script in (
        "conda activate one 1>&2",
        f"conda activate {prefix}",
        "conda activate one; conda activate one",
    ):
        assert after(root, script, name).items() >= {
            ("PATH", f"{prefix}/bin:/usr/bin:/bin"),
            ("CONDA_PREFIX", str(prefix)),
            ("CONDA_DEFAULT_ENV", "one"),
            ("CONDA_SHLVL", "1"),
            ("ORDER", "12"),
            ("DATA", f"{prefix}/share"),
            ("MODE", "one"),
            ("NEW", "it's $HOME"),
        }


@settings(max_examples=8)
@given(st.lists(st.sampled_from(["one", "two", "three"]), min_size=1, max_size=3, unique=True))
def test_deactivating_returns_to_the_env_before_and_then_to_the_start(root, names):
    def activate(names):
        return " && ".join(["export CONDA_SHLVL=0", *(f"conda activate {name}" for name in names)])

    assert after(root, f"{activate(names)} && conda deactivate") == after(root, activate(names[:-1]))


def test_source_activate_and_conda_run_and_the_inline_form_agree(root):
    wanted = after(root, "conda activate one", "bash")
    ran = shell(root, f"{root}/condabin/conda run --no-capture-output --name=one env -0", "bash")
    inline = after(root, activating(f"{root}/envs/one"), "bash")
    for found in (after(root, f"source {root}/bin/activate one", "bash"), read_variables(ran.stdout), inline):
        assert [found[name] for name in ("PATH", "ORDER", "NEW")] == [
            wanted[n] for n in ("PATH", "ORDER", "NEW")
        ]
    assert shell(root, f"conda run -n two --cwd /usr sh -c {shlex.quote('pwd; exit 7')}").stdout == b"/usr\n"
    assert shell(root, "conda run -n two sh -c 'exit 7'").returncode == 7
    assert shell(root, "conda run -n two sh -c 'yes | head -1'").stderr == b""


@pytest.mark.parametrize("command", ["info --json", "env list --json"])
def test_ray_can_list_the_envs(root, command):
    facts = json.loads(shell(root, f"conda {command}").stdout)
    assert facts["conda_prefix"] == str(root)
    assert facts["envs"] == [f"{root}/envs/{name}" for name in ("one", "three", "two")]


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("activate absent", "no env absent. It has: one, three, two."),
        ("activate", "no env base"),
        ("install numpy", 'leave-out = ["conda"]'),
        ("run -n one", "needs an env and a command"),
        ("run --dev -n one true", "--dev is not available"),
    ],
)
def test_what_it_cannot_do_fails_with_the_reason(root, command, said):
    done = shell(root, f"conda {command} && echo went on")
    assert (done.returncode, done.stdout, said in done.stderr.decode()) == (1, b"", True)
