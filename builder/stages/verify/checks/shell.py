"""Find python, ray and the main env's activation variables under every shell.

KubeRay, its autoscaler and Ray's VM launcher each use a different one.
"""

import shlex

from builder.model import activation, runtime
from builder.model.layout import MAIN_PREFIX
from builder.model.spec import Runtime
from builder.model.wording import counted
from builder.stages.plan.activation import activation_command
from builder.stages.plan.configuration import before_activation
from builder.stages.verify.definitions import Failure, Note, check, listed
from builder.stages.verify.host import SH, glob
from builder.stages.verify.testbed import Testbed

_SHELLS = ("", "sh -c", "bash -c", "bash -lc", "bash -lic")
_MARK = "imagebuild-programs:"
# A virtual env's python links to another's, so its prefix is what tells the two apart.
_WHICH = f"""
import os, shutil, sys
ray = os.path.realpath(shutil.which("ray")) if shutil.which("ray") else "no ray"
print("{_MARK}", "python in", os.path.realpath(sys.prefix), "and", ray)
"""


@check("shell", position=10)
def test_python_and_ray_are_the_same_under_every_shell(testbed: Testbed, note: Note) -> None:
    shells_by_programs: dict[str, list[str]] = {}
    for shell in _SHELLS:
        done = testbed.pod.host(shell.split()).run("python -c %s", _WHICH)
        programs = done.stdout.partition(_MARK)[2].partition("\n")[0].strip() or "no python"
        shells_by_programs.setdefault(programs, []).append(shell or "no shell")
    found = [f"{programs} with {', '.join(shells)}" for programs, shells in shells_by_programs.items()]
    if any(programs.endswith(("no python", "no ray")) for programs in shells_by_programs) or len(found) > 1:
        raise Failure(
            f"python and ray are not the same everywhere: {listed(found)}",
            "put the folder that holds python and ray first on PATH, both in ENV and in /etc/profile.d",
        )
    activated = _check_activation(testbed)
    note(f"{next(iter(shells_by_programs))}, under {len(_SHELLS) - 1} shells and none{activated}")


def _check_activation(testbed: Testbed) -> str:
    """Compare the image's variables with those that really activating the main env gives."""
    lock, pod = testbed.image.lock, testbed.pod
    if (
        not lock
        or lock.base_python
        or not glob(pod.host(SH), [f"{MAIN_PREFIX}/{pattern}" for pattern in activation.FILES])
    ):
        return ""
    start = before_activation(lock, {})
    done = pod.host([]).run(shlex.join(activation_command(lock, start)))
    wanted = activation.read_activation(start, done.stdout_bytes)
    if not wanted.finished:
        said = done.stderr.strip().rpartition("\n")[2] or "a script ends the shell"
        remedy = f"correct the scripts in {MAIN_PREFIX}/etc/conda, or choose another version of their package"
        raise Failure(f"conda cannot activate the main env ({said})", remedy)
    chosen = _chosen_in_spec(testbed)
    unset, different = dict[str, str](), dict[str, str]()
    for shell in ("", "bash -lc"):
        output = pod.host(shell.split()).run("/usr/bin/env -0").stdout_bytes
        actual, how = activation.read_variables(output), f"with {shell or 'no shell'}"
        for name in sorted({*wanted.variables, *wanted.left_out} - chosen):
            if name not in actual:
                unset.setdefault(name, f"{name} is unset {how}")
            # Entries are compared, because the driver's folders and a base image's add to a search path.
            elif not _entries(value := wanted.variables.get(name, "")) <= _entries(actual[name]):
                different.setdefault(name, f"{name} is not {value} {how}")
    # Another value may be deliberate, if it can come from a spec that is unknown here or from a base image.
    faults = unset | (different if testbed.image.target and not lock.base else {})
    if faults:
        raise Failure(
            f"the variables of conda's activation scripts are not in effect: {listed(list(faults.values()))}",
            "build the image again; if the script comes from [[copy]] or [[run]], set them in [runtime] env",
        )
    others = f", but with other values for {', '.join(different)}" if different else ""
    return f"; {counted(len(wanted.variables), 'activation variable')} set{others}"


def _chosen_in_spec(testbed: Testbed) -> set[str]:
    settings = testbed.image.target.definition.spec.runtime if testbed.image.target else Runtime()
    return {*settings.env, *runtime.environment(settings).keys() - runtime.environment(Runtime()).keys()}


def _entries(value: str) -> set[str]:
    return set(value.split(":")) - {""}
