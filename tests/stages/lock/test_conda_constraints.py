"""Constraints, as they bind conda's packages."""

import json
import re

import pytest

from builder.errors import RefusedError
from builder.project.staleness import checksums


def conda(env):
    return {pin.name: pin.version for pin in env.conda}


@pytest.fixture(autouse=True)
def tools(world):
    for version in ("1.6", "1.6.2", "1.10"):
        world.conda.add("tool", version, "lib_c")
        world.conda.add("lib_c", version)


def test_a_constraint_binds_a_program_and_the_libraries_that_come_with_it(world):
    world.write("limits.txt", "LIB-C==1.6\nabsent<1\ntool<1; sys_platform == 'win32'\n")
    world.write("more.txt", "-c limits.txt\n")
    lock = world.spec(more='conda = ["tool"]\npip-files = ["more.txt"]\nconstraints = ["tool<1.7"]').lock()
    assert conda(lock.main).items() >= {"tool": "1.6.2", "lib_c": "1.6"}.items()
    assert "absent" not in conda(lock.main)
    assert world.lock(check=True) == lock


def test_a_baked_env_has_its_own_constraints(world):
    lock = world.spec(
        more='conda = ["tool"]\n[envs.old]\nconda = ["tool"]\nconstraints = ["tool~=1.6.0"]'
    ).lock()
    assert (conda(lock.main)["tool"], conda(lock.envs["old"])["tool"]) == ("1.10", "1.6.2")


def test_a_conflict_names_both_lines(world):
    said = world.spec(more='conda = ["tool>=1.10"]\nconstraints = ["tool<1.7"]').refusal(RefusedError)
    assert re.search(r"(?s)tool>=1.10 \(\S*app\.toml:8\).*tool<1.7 \(\S*app\.toml:9\)", said)


def test_a_lock_that_breaks_a_constraint_is_stale_and_lock_mends_it(world):
    world.spec(more='conda = ["tool"]').lock()
    world.spec(more='conda = ["tool"]\nconstraints = ["tool<1.7"]')
    inputs = checksums(world.project.definition("app"))
    world.path.write_text(json.dumps(json.loads(world.path.read_text()) | {"inputs": inputs}))
    assert re.search(
        r"tool 1.10 does not meet tool<1.7 \(\S*app\.toml:9\)", world.refusal(RefusedError, check=True)
    )
    assert conda(world.lock().main)["tool"] == "1.6.2"


def test_a_constraint_for_pips_package_leaves_condas_namesake_alone(world, caplog):
    world.conda.add("tzdata", "2025b")
    world.conda.add("clock", "1")
    world.conda.add("clock", "2", "tzdata")
    for version in ("0.1", "0.2"):
        world.pypi.add("tool", version)
    more = 'conda = ["tool", "clock"]\nconstraints = ["tool<0.2", "tzdata==2024.1"]'
    lock = world.spec("tool", more=more).lock()
    assert lock.main.versions()["tool"] == "0.1"
    assert conda(lock.main).items() >= {"tool": "1.10", "clock": "2", "tzdata": "2025b"}.items()
    assert "conda's tzdata 2025b cannot meet tzdata==2024.1" in caplog.text
    assert world.lock(check=True) == lock


@pytest.mark.parametrize(("asked", "taken"), [("sqlite", "3.53"), ("sqlite<3.39", "3.32")])
def test_the_newest_libsqlite_brings_no_sqlite_that_overwrites_it(world, asked, taken):
    for version in ("3.53", "3.54"):
        world.conda.add("libsqlite", version)
    world.conda.add("sqlite", "3.32")
    world.conda.add("sqlite", "3.53", "libsqlite 3.53")
    world.conda.add("proj", "9", asked)
    assert conda(world.spec(more='conda = ["libsqlite", "proj"]').lock().main)["sqlite"] == taken
