"""What a lock holds, and what moves it."""

import re
import shutil
from datetime import UTC, date, datetime

import pytest

from builder.errors import InputError, RefusedError, SurroundingsError
from builder.model.locking import Resolver
from builder.model.platform import Platform
from tests.indexes import project_files, sdist
from tests.servers import unanswered_address


def test_locking_from_nothing_gives_the_same_bytes_and_names_no_host(world):
    first = world.written()
    shutil.rmtree(world.path.parent)
    world.lock()
    assert sorted(world.written().splitlines()) == sorted(first.splitlines())
    assert "127.0.0.1" not in first


def test_a_current_lock_costs_no_request(world):
    world.pypi.add("click", "8.2")
    assert world.versions()["click"] == "8.1"
    assert world.pypi.requests == world.conda.requests == []


def test_adding_a_package_moves_no_pin_that_can_stay(world):
    world.pypi.add("click", "8.2")
    world.pypi.add("aiohttp", "3.12")
    world.pypi.add("new", "1", "click")
    world.pypi.add("new", "2", "click>=8.2")
    assert world.spec("new").versions() == {"ray": "2.60.0", "click": "8.1", "aiohttp": "3.11", "new": "1"}
    assert world.spec("new>=2").versions() == {"ray": "2.60.0", "click": "8.2", "aiohttp": "3.11", "new": "2"}


def test_an_upgrade_takes_what_it_names(world):
    world.pypi.add("click", "8.2")
    world.pypi.add("aiohttp", "3.12")
    assert world.versions(upgrade_packages=["Click"]) == {"ray": "2.60.0", "click": "8.2", "aiohttp": "3.11"}


def test_check_minds_what_a_spec_means_and_not_how_it_is_spelled(world):
    world.spec("click>=8,<9", "aiohttp").lock()
    world.spec("AIOHTTP", "Click <9, >=8").lock(check=True)
    assert "packages.pip" in world.spec("click>=8").refusal(RefusedError, check=True)


def test_a_conflict_names_both_requirements_and_where_each_was_written(world):
    world.pypi.add("click", "7.0")
    world.pypi.add("old", "1", "click<8")
    world.write("more.txt", "# ours\nclick>=8\n")
    said = world.spec("old", more='pip-files = ["more.txt"]').refusal(RefusedError)
    assert re.search(r"old \(\S*app\.toml:7\)", said)
    assert re.search(r"click>=8 \(\S*more\.txt:2\)", said)


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"ray": 'version = "2.99.0"'}, r"app\.toml:4: .*no Ray 2\.99\.0\n.*2\.60\.0"),
        ({"ray": 'version = ""'}, r"app\.toml:4: .*no version or range"),
        ({"ray": 'version = "2.8.1"'}, r"app\.toml:4: .*older than 2\.9"),
        ({"ray": 'version = "2.10.0"'}, r"app\.toml:4: .*no wheel for Python .*\n.*Python: 3\.8\."),
        ({"ray": 'version = "2.60.0"\nextras = ["sevre"]'}, r"no extra sevre\nDid you mean serve"),
        ({"ray": 'version = "2.60.0"\nallow = ["click-sentinal"]'}, r"Did you mean click-sentinel"),
        ({"more": 'conda = ["absent"]'}, r"app\.toml:8: conda-forge has no absent"),
        ({"more": 'conda = ["bioconda::x"]'}, r'app\.toml:8: .*\nAdd "bioconda" to conda in \[sources\]'),
    ],
)
def test_what_does_not_exist_is_bad_input(world, spec, said):
    world.pypi.add("ray", "2.8.1")
    world.pypi.add("ray", "2.10.0", tag=f"cp38-cp38-manylinux2014_{world.platform.machine}")
    assert re.search(said, world.spec(**spec).refusal(InputError))


def test_an_unknown_package_is_named_with_its_line(world):
    assert "app.toml:8: pypi has no package absent" in world.spec("click", "absent").refusal(InputError)


def test_with_no_network_the_surroundings_are_blamed(world, monkeypatch):
    with unanswered_address() as address:
        monkeypatch.setenv("IMAGEBUILD_PIP_MIRROR", f"http://{address}")
        assert "connection refused" in world.spec("click").refusal(SurroundingsError)


def test_each_package_costs_the_same_few_requests(world):
    names = [f"p{n}" for n in range(100)]
    for name in names:
        world.pypi.add(name, "1")
    assert world.spec(*(f"{name}==1" for name in names)).versions().keys() >= set(names)
    assert {len(world.pypi.asked_for(name)) for name in names} == {2}
    assert len(world.conda.requests) < 10


def test_a_wheel_is_chosen_for_the_images_glibc_and_architecture(world):
    for tag in ("2_17_x86_64", "2_34_x86_64", "2_39_x86_64", "2_17_aarch64", "2_34_aarch64", "2_39_aarch64"):
        world.pypi.add("fast", "1", "armed; platform_machine == 'aarch64'", tag=f"py3-none-manylinux_{tag}")
    world.pypi.add("armed", "1")
    (world.platform,) = set(Platform) - {world.platform}
    pins = {
        pin.name: pin.file
        for pin in world.spec("fast", top=f'platforms = ["{world.platform}"]').lock().main.pip
    }
    assert pins["fast"].endswith(f"2_34_{world.platform.machine}.whl")
    assert ("armed" in pins) == (world.platform is Platform.ARM64)


def test_a_wheel_with_a_malformed_tag_is_passed_over(world):
    world.pypi.add("odd", "1")
    world.pypi.add("odd", "1", tag="py36+-none-any")
    assert world.spec("odd").pin("odd").file == "odd-1-py3-none-any.whl"


def test_an_sdist_is_locked_with_all_that_builds_it(world):
    world.pypi.add("buildertool", "1", "setuptools")
    files = project_files("slow", "1", "click", build_requires=["buildertool"]) | {"speed.c": ""}
    world.pypi.add_file("slow", *sdist("slow", "1", files))
    pin = world.spec("slow").pin("slow")
    assert [tool.name for tool in pin.build_requires] == ["buildertool", "setuptools"]
    assert (pin.needs, pin.compiles) == (("click",), True)
    assert world.fetch_afresh()


def test_an_sdist_that_does_not_build_is_refused_with_its_output(world):
    files = project_files("broken", "1") | {"backend.py": "raise SystemExit('no compiler today')"}
    world.pypi.add_file("broken", *sdist("broken", "1", files))
    assert re.search(
        r"(?s)app\.toml:7: broken==1 .*no compiler today", world.spec("broken").refusal(RefusedError)
    )


def test_a_malformed_requirement_in_an_old_wheel_is_a_warning(world, caplog):
    world.pypi.add("ancient", "1", "click>=7.0.*")
    assert world.spec("ancient").pin("ancient").needs == ("click",)
    assert "malformed requirement click>=7.0.*" in caplog.text


def test_as_of_leaves_out_later_releases_of_pip_and_conda_and_the_lock_stays_current(world):
    for version, day in (("1", "2024-05-25"), ("2", "2024-05-26")):
        world.pypi.add("dated", version, day=day)
        world.conda.add("tool", version, day=day)
    lock = world.spec("dated", more='conda = ["tool"]').lock(as_of=date(2024, 5, 25))
    assert [pin.version for pin in lock.files() if pin.name in ("dated", "tool")] == ["1", "1"]
    assert world.lock(check=True) == world.lock() == lock


def test_an_index_without_upload_times_is_exempt_from_as_of_and_that_is_said(world, caplog):
    world.pypi.add("timeless", "1", day=None)
    assert world.spec("timeless").versions(as_of=date(2024, 6, 1))["timeless"] == "1"
    assert "pypi gives no upload times" in caplog.text


def test_a_cut_off_spares_what_is_already_locked(world):
    for version, day in (("8.2", "2024-03-01"), ("8.3", "2024-03-02")):
        world.pypi.add("click", version, day=day)
    old = world.spec("click<8.3").lock(upgrade_packages=["click"])
    options = {"cutoff": datetime(2024, 2, 1, tzinfo=UTC), "already_locked": old.files()}
    assert world.spec("click").versions(upgrade_packages=["click"], **options)["click"] == "8.2"


@pytest.mark.parametrize("upgrade", [True, False])
def test_a_cut_off_spares_a_locked_conda_package_that_has_no_earlier_release(world, upgrade):
    world.conda.add("tool", "2", day="2024-03-01")
    old = world.spec(more='conda = ["tool"]').lock()
    world.conda.add("tool", "3", day="2024-03-02")
    options = {"cutoff": datetime(2024, 2, 1, tzinfo=UTC), "already_locked": old.files()}
    new = world.spec(more='conda = ["tool>=1"]').lock(upgrade=upgrade, **options)
    assert new.main.conda == old.main.conda


def test_repair_replaces_only_the_pin_whose_file_is_gone(world):
    world.pypi.add("click", "8.2")
    world.pypi.add("aiohttp", "3.12")
    world.pypi.drop("click", "8.1")
    assert world.versions(repair=True) == {"ray": "2.60.0", "click": "8.2", "aiohttp": "3.11"}


def test_hashes_in_a_requirements_file_bind_the_lock(world):
    world.pypi.add("lib", "1", tag=f"py3-none-manylinux2014_{world.platform.machine}")
    plain = world.pypi.add("lib", "1")
    world.write("pins.txt", "lib==1\n")
    assert world.spec(more='pip-files = ["pins.txt"]').pin("lib").sha256 != plain
    world.write("pins.txt", f"lib==1 --hash=sha256:{plain}\n")
    assert "stale" in world.refusal(RefusedError, check=True)
    assert world.pin("lib").sha256 == plain
    world.write("pins.txt", f"lib==1 --hash=sha256:{'0' * 64}\n")
    assert re.search(r"pins\.txt:1: .*not among this line's hashes", world.refusal(RefusedError))


def test_hashes_on_a_line_for_another_system_bind_nothing(world):
    world.write("pins.txt", f"click==7.0 ; sys_platform == 'win32' --hash=sha256:{'0' * 64}\n")
    assert world.spec(more='pip-files = ["pins.txt"]').lock() == world.lock(check=True)


def test_a_package_that_conda_installs_is_not_installed_by_pip_too(world):
    for version in ("8.0", "8.1"):
        world.conda.add("python-click", version, "python", provides="click")
    lock = world.spec(more='conda = ["python-click"]\nconstraints = ["click<8.1"]').lock()
    assert lock.main.versions()["click"] == "8.0"
    assert "click" not in [pin.name for pin in lock.main.pip]


def test_a_machine_without_micromamba_gets_the_channels(world, micromamba, tmp_path, monkeypatch):
    script = f'#!/bin/sh\n: > {tmp_path}/used\nexec {micromamba} "$@"\n'
    world.conda.add("micromamba", "2.1.0", files={"bin/micromamba": script})
    world.conda.add("tool", "1")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "tool" in [pin.name for pin in world.spec(more='conda = ["tool"]').lock().main.conda]
    assert (tmp_path / "used").exists()


def test_conda_follows_when_a_pip_package_needs_another_setuptools(world):
    world.pypi.add("picky", "1")
    world.pypi.add("picky", "2", "setuptools<82")
    versions = world.spec("picky").lock().main.versions()
    assert (versions["picky"], versions["setuptools"]) == ("2", "80.0.0")


def test_conda_gives_way_to_a_pip_package_unless_the_spec_binds_it(world):
    for version in ("1.26", "2.3"):
        world.conda.add("numpy", version, "python", provides="numpy")
        world.pypi.add("numpy", version)
    world.pypi.add("vision", "1", "numpy<2")
    said = world.spec("vision", more='conda = ["numpy>=2"]').refusal(RefusedError)
    assert re.search(r"(?s)numpy>=2 \(\S*app\.toml:9\).*vision \(\S*app\.toml:7\)", said)
    assert world.spec("vision", more='conda = ["numpy"]').lock().main.versions()["numpy"] == "1.26"


def test_a_baked_env_shares_each_version_that_it_does_not_ask_otherwise_for(world):
    world.pypi.add("click", "8.2")
    world.pypi.add("aiohttp", "3.12")
    lock = world.spec(more='[envs.other]\npip = ["aiohttp>=3.12"]').lock()
    assert lock.envs["other"].versions() == lock.main.versions() | {"aiohttp": "3.12"}
    assert lock.main.versions()["aiohttp"] == "3.11"


def test_pip_tools_gives_the_same_lock_and_downloads_no_wheel_for_its_hash(world):
    for system in (f"manylinux2014_{world.platform.machine}", "win_amd64"):
        world.pypi.add("lib", "1", "click", "setuptools", "aiohttp; extra == 'web'", tag=f"py3-none-{system}")
    world.pypi.add("lib", "2", day="2025-01-01")
    old, options = world.path.read_bytes(), {"as_of": date(2024, 6, 1)}
    by_pip_tools = world.spec("lib[web]").lock(resolver=Resolver.PIP_TOOLS, **options)
    assert any(request.headers["User-Agent"].startswith("pip/") for request in world.pypi.requests)
    assert not any("win_amd64" in request.path for request in world.pypi.requests)
    world.path.write_bytes(old)
    assert world.lock(**options) == by_pip_tools
