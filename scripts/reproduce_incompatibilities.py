"""Show that each known incompatibility is real: Ray fails with the bad version and works with the good one.

    python scripts/reproduce_incompatibilities.py [ID ...]

Needs Linux, `unshare`, `ip`, a package index, and the rows' Pythons where uv can find them.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from uv import find_uv_bin

from builder.errors import nearest
from builder.model.incompatibilities import Incompatibility, Reproduction, known_incompatibilities
from builder.model.ray_extras import Extras

EXERCISES = Path(__file__).resolve().with_name("reproduce_incompatibilities_exercises.py")
# No route out, for Ray probes outside addresses; and no process outlives the exercise.
ISOLATED = "unshare --map-root-user --net --uts --pid --fork --kill-child --mount-proc".split()  # noqa: SIM905
TIME_LIMIT = 180


@dataclass(frozen=True)
class Outcome:
    worked: bool
    output: str


def main() -> int:
    rows = {row.id: row for row in known_incompatibilities()}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ids", nargs="*", metavar="ID", help="the rows to reproduce; by default all")
    for name in ("ray", "python", "fails", "works"):
        parser.add_argument(f"--{name}", metavar="VERSION", help=f"replaces the reproduction's `{name}`")
    changes = {name: value for name, value in vars(parser.parse_args()).items() if value}
    ids = changes.pop("ids", list(rows))
    if unknown := [id for id in ids if id not in rows]:
        parser.error(f"no row has the id {unknown[0]!r}. {nearest(unknown[0], rows)}")
    if absent := [program for program in ("unshare", "ip") if not shutil.which(program)]:
        parser.error(f"{absent[0]} is not on PATH. Install util-linux and iproute2.")

    # Ray's sockets go in this folder, and a socket's path may have only 107 bytes.
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="") as folder:
        shown = [reproduce(rows[id], replace(rows[id].reproduction, **changes), Path(folder)) for id in ids]
    print(f"{sum(shown)} of {len(shown)} reproduced")
    return 0 if all(shown) else 1


def reproduce(row: Incompatibility, case: Reproduction, folder: Path) -> bool:
    print(f"{row.id}: {case.exercise} with Ray {case.ray} on Python {case.python}", flush=True)
    try:
        bad, good = (attempt(row, case, version, folder) for version in (case.fails, case.works))
    except subprocess.CalledProcessError as error:
        return report(False, "the environment could not be made", error.stderr)
    failed = not bad.worked and case.expect in bad.output
    label = f"{row.package} {case.fails}" if case.fails else f"no {row.package}"
    report(failed, f"{label}: fails with {case.expect!r}", bad.output)
    report(good.worked, f"{row.package} {case.works}: works", good.output)
    return failed and good.worked


def report(held: bool, claim: str, output: str) -> bool:
    print(f"  {'✓' if held else '✗'} {claim}", flush=True)
    if not held:
        print(*(f"      {line}" for line in output.splitlines()[-15:]), sep="\n", flush=True)
    return held


def attempt(row: Incompatibility, case: Reproduction, version: str | None, folder: Path) -> Outcome:
    install(folder / "env", case.python, requirements(row, case, version))
    return exercise(case.exercise, folder)


def requirements(row: Incompatibility, case: Reproduction, version: str | None) -> list[str]:
    """Today's packages, steered round the other packages' rows so that this row's fault is the only one."""
    extras = ["default", *filter(None, [row.extra])]
    others = [
        other.constraint
        for other in known_incompatibilities()
        if other.package != row.package and other.applies_to(case.ray, case.python, Extras(case.ray, extras))
    ]
    return [
        f"ray[{','.join(extras)}]=={case.ray}",
        *others,
        *([f"{row.package}=={version}"] if version else []),
    ]


def install(env: Path, python: str, wanted: list[str]) -> None:
    at = str(env)
    for arguments in (["venv", "--clear", "--python", python, at], ["pip", "install", "-p", at, *wanted]):
        subprocess.run(
            [find_uv_bin(), *arguments], check=True, capture_output=True, text=True, cwd=env.parent
        )


def exercise(name: str, folder: Path) -> Outcome:
    home = Path(tempfile.mkdtemp(dir=folder, prefix=""))
    variables = {
        "PATH": f"{folder}/env/bin:{os.environ['PATH']}",
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "PYTHONPYCACHEPREFIX": f"{folder}/bytecode",  # Outlives the env, so most of it is compiled once.
        "RAY_TMPDIR": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "disabled",
    }
    command = ["timeout", "--signal=KILL", str(TIME_LIMIT), *ISOLATED, "python", str(EXERCISES), name]
    run = subprocess.run(
        command, env=variables, cwd=home, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    )
    # When an agent dies, only its own log says why.
    logs = [log.read_text(errors="replace") for log in home.glob("ray/session_latest/logs/dashboard*.log")]
    return Outcome(run.returncode == 0, "\n".join([*logs, run.stdout]))


if __name__ == "__main__":
    sys.exit(main())
