"""Find python and ray under every shell: KubeRay, its autoscaler and Ray's VM launcher use different ones."""

from builder.stages.verify.definitions import Failure, Note, check, listed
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
    note(f"{next(iter(shells_by_programs))}, under {len(_SHELLS) - 1} shells and none")
