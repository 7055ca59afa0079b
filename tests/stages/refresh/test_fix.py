"""`refresh --fix` with real solvers on the loopback world."""

import json
import shutil
from datetime import UTC, date, datetime

import pytest

from builder import pipeline
from builder.errors import InputError
from builder.model.locking import LockOptions
from builder.model.platform import Platform
from builder.model.refreshing import RefreshOptions
from builder.project import Project, Selection
from builder.project.holds_file import read_holds
from builder.project.targets import current_target
from builder.stages.refresh.report import refresh_markdown, refresh_text
from builder.stages.refresh.together import refresh_images
from tests.apt_repositories import deb
from tests.made_up_locks import ON_BASE, made_up
from tests.programs import conda_program
from tests.scan_reports import SITE, Flaw, grype, labels, pip_audit, trivy
from tests.scanners import Advisory, Grype, Trivy
from tests.stages.refresh.test_together import changed, follow, refresh

pytestmark = pytest.mark.usefixtures("verdicts")

CLICK = Flaw("click", "8.1", ("8.2",))
AIOHTTP = Flaw("aiohttp", "3.11", ("3.12",), id="CVE-2")
TODAY = str(datetime.now(UTC).date())


def fix(world, *reports, names=("app",), **options):
    """The report of the only image, or else the list of them."""
    paths = [world.root / f"report-{number}.json" for number in range(len(reports))]
    for path, report in zip(paths, reports, strict=True):
        path.write_text(report if isinstance(report, str) else json.dumps(report))
    found = refresh(world, *names, fix=paths, **options)
    return found[0] if len(found) == 1 else found


def reasons(verdicts):
    return {each.package: each.reason for each in verdicts}


def release(world, **versions):
    for name, listed in versions.items():
        for version in listed.split():
            world.pypi.add(name, version)


def of_image(world, *flaws, name="app", checksum=None, arch=None):
    checksum = checksum or world.project.read_lock("app", world.platform).checksum
    config = {"architecture": arch or world.platform.arch, "config": {"Labels": labels(name, checksum)}}
    return trivy(*flaws, config=config)


def supersede(archive, *debs):
    """An archive's index lists only the newest version."""
    names = tuple(each.filename.partition("_")[0] + "_" for each in debs)
    archive.stanzas = {file: text for file, text in archive.stanzas.items() if not file.startswith(names)}
    # apt keeps its parsed copy of a list that has the same size and was fetched in the same second.
    archive.add(*debs, deb("newcomer"))


def tls(version):
    """Two packages of one source. One has an epoch, and the other was rebuilt."""
    source = f"tls ({version})"
    return deb("libtls", f"{version}+b1", source=source), deb("tls-tools", f"1:{version}", source=source)


@pytest.fixture
def everything_outdated(world, debian_archive):
    debian_archive.add(*tls("3.0-1"))
    world.spec(more='apt = ["libtls", "tls-tools"]').lock()
    supersede(debian_archive, *tls("3.0-2"), deb("curl", "2.0"))
    release(world, click="8.2 8.3", aiohttp="3.12")
    for version in ("85.0.0", "86.0.0"):
        world.conda.add("setuptools", version, "python", provides="setuptools")
    world.conda.add("pip", "25.0", "python", "setuptools", provides="pip")
    world.conda.add("micromamba", "3.0.0")
    return {"click": "8.2", "setuptools": "85.0.0", "libtls": "3.0-2+b1", "tls-tools": "1:3.0-2"}


def test_a_finding_of_each_kind_is_fixed_and_nothing_else_moves(world, everything_outdated):
    flaws = CLICK, Flaw("setuptools", "84.0.0", ("85.0.0",)), Flaw("tls-tools", "1:3.0-1", ("3.0-2",), "deb")
    report = fix(world, scan := of_image(world, *flaws))
    assert (report.outcome, changed(report), report.builds) == ("refreshed", everything_outdated, 1)
    assert (reasons(report.fixed)["click"], len(report.fixed)) == ("It moved from 8.1 to 8.2.", 3)
    assert world.is_settled()

    before, again = world.written(), fix(world, scan)
    assert (again.outcome, again.fixed, again.unfixed, again.builds) == ("current", [], [], 0)
    assert (len(again.already_fixed), world.written()) == (3, before)


@pytest.mark.slow
@pytest.mark.online
@pytest.mark.parametrize("format", ["cyclonedx", "spdx"])
@pytest.mark.parametrize("scanner", [Grype, Trivy])
def test_a_real_scanners_report_of_the_sbom_is_fixed(
    scanners, world, everything_outdated, scanner, format, tmp_path
):
    advisories = [
        Advisory("CVE-2099-1", "deb", "tls", ("3.0-2",)),
        Advisory("CVE-2099-2", "python", "setuptools", ("85.0.0",)),
        Advisory("CVE-2099-3", "python", "click", ("8.2",)),
        Advisory("CVE-2099-4", "deb", "wget"),
    ]
    (sbom := tmp_path / "sbom.json").write_text(pipeline.sbom(world.project, "app", format=format))
    arguments = (f"sbom:{sbom}", "--output=json") if scanner is Grype else ("sbom", sbom, "--format=json")
    report = fix(world, scanner(scanners[scanner], tmp_path / "scanner", advisories).run(*arguments))
    assert changed(report) == everything_outdated
    assert reasons(report.unfixed) == {"wget": "There is no fixed version."}


@pytest.fixture(scope="module")
def scanners(tmp_path_factory):
    return {
        each: conda_program(each.__name__.lower(), tmp_path_factory.mktemp("bin")) for each in (Grype, Trivy)
    }


def test_what_cannot_be_fixed_has_its_reason_and_blocks_no_other_fix(world):
    world.pypi.add("old", "1")
    world.pypi.add("old", "2", "lib<2")
    release(world, lib="1", capped="1", young="1", stuck="1", lost="1")
    world.spec("old", "capped<2", "young", "stuck", "lost").lock()
    release(world, lib="2", capped="2", click="8.2")
    world.pypi.add("young", "2", day=TODAY)
    flaws = [
        *(Flaw(name, "1", ("2",)) for name in ("lib", "capped", "young", "lost")),
        Flaw("stuck", "1"),
        Flaw("jackson", "2.1", ("2.2",), "java-archive", f"{SITE}/ray/jars/ray_dist.jar"),
        Flaw(
            "aiohttp", "3.11", ("3.12",), path=f"{SITE}/ray/thirdparty_files/aiohttp-3.11.dist-info/METADATA"
        ),
        Flaw("extra", "1", ("2",), path="/home/ray/app/lib/site-packages/extra-1.dist-info/METADATA"),
    ]
    report = fix(world, of_image(world, CLICK, *flaws))
    assert (report.outcome, changed(report)) == ("refreshed", {"click": "8.2"})
    expected = {
        "lib": "Another package holds it below 2",
        "capped": "The spec holds it below 2: capped<2 (",
        "young": "less than 3 days old are left out. To take it now, pass --min-age 0.",
        "lost": "pypi has no such release",
        "stuck": "There is no fixed version.",
        "jackson": 'add "ray-java" to leave-out',
        "aiohttp": "It is bundled inside ray, in ray/thirdparty_files",
        "extra": "The lock does not have it",
    }
    found = reasons(report.unfixed)
    assert {
        name: text if text in found.get(name, "") else found for name, text in expected.items()
    } == expected
    assert "old" in found["lib"]


def test_the_lowest_release_that_fixes_and_can_be_had_is_taken(world):
    world.pypi.add("user", "1", "lib<2")
    release(world, lib="1")
    world.spec("user").lock()
    release(world, lib="2 3", click="8.1.5 8.4 9.0 9.1")
    world.pypi.add("user", "2", "lib")
    world.pypi.add("click", "8.3", "ray<2.60")
    flaws = Flaw("click", "8.1", ("7.9", "9.1", "8.3")), Flaw("click", "8.1", ("8.1.5",), id="CVE-2")
    report = fix(world, pip_audit(*flaws), grype(Flaw("lib", "1", ("2",))))
    assert (changed(report), report.unfixed) == ({"click": "8.4", "lib": "2", "user": "2"}, [])


def test_a_fix_takes_no_pre_release_and_does_not_redate_rays_dependencies(world):
    world.pypi.add("user", "1", "lib==1")
    release(world, lib="1")
    world.spec("user", ray='version = ">=2.50"\ndependencies = "contemporary"').lock()
    release(world, lib="2 3", click="8.2")
    world.pypi.add("user", "2b1", "lib==2")
    world.pypi.add("user", "2", "lib==3")
    world.pypi.add("ray", "2.60.1", "click", "aiohttp; extra == 'default'", day="2024-06-01")
    report = fix(world, pip_audit(Flaw("lib", "1", ("2",)), Flaw("ray", "2.60.0", ("2.60.1",))))
    assert changed(report) == {"lib": "3", "user": "2", "ray": "2.60.1"}


def test_a_fix_that_breaks_a_check_is_left_out_alone(world, verdicts):
    release(world, click="8.2 9.0", aiohttp="3.12")
    verdicts.fails = lambda name, lock: lock.main.versions()["click"] == "9.0"
    report = fix(world, pip_audit(CLICK, Flaw("click", "8.1", ("9.0",), id="CVE-3"), AIOHTTP))
    assert (changed(report), report.held_back) == ({"click": "8.2", "aiohttp": "3.12"}, [])
    assert [(each.id, each.reason) for each in report.unfixed] == [
        ("CVE-3", "Version 9.0 breaks the check node: as the test says")
    ]


@pytest.mark.parametrize(
    ("outcome", "broken", "options"),
    [("already-broken", ("8.1", "8.2"), {}), ("undecided", ("8.2",), {"max_trials": 1})],
)
def test_the_lock_stays_if_no_fix_is_to_blame(world, verdicts, outcome, broken, options):
    release(world, click="8.2")
    verdicts.fails = lambda name, lock: lock.main.versions()["click"] in broken
    before, report = world.written(), fix(world, pip_audit(CLICK), **options)
    assert (report.outcome, report.fixed, world.written()) == (outcome, [], before)
    assert "the lock stays" in reasons(report.unfixed)["click"]


def test_a_date_limits_the_fixes_and_takes_no_pin_back(world):
    world.pypi.add("late", "1", day="2025-06-01")
    world.spec("late").lock()
    release(world, click="8.2")
    world.pypi.add("aiohttp", "3.12", day="2025-06-01")
    report = fix(world, pip_audit(CLICK, AIOHTTP), as_of=date(2025, 1, 1))
    assert changed(report) == {"click": "8.2"}
    assert "give --as-of a later day" in reasons(report.unfixed)["aiohttp"]
    assert world.is_settled()


def test_a_hold_stays_until_the_release_that_failed_has_passed(world):
    holds = [
        {"package": name, "kind": "pip", "version": version, "kept": kept, "check": "node", "error": "no"}
        for name, kept, version in (("aiohttp", "3.11", "3.12"), ("click", "8.1", "9.0"))
    ]
    (path := world.path.with_name("holds.json")).write_text(json.dumps(holds))
    release(world, click="8.2 9.0", aiohttp="3.12")
    report = fix(world, pip_audit(CLICK, AIOHTTP))
    assert [(hold.package, hold.kept) for hold in read_holds(path)] == [("click", "8.2")]
    assert [hold.package for hold in report.lifted] == ["aiohttp"]


def test_a_followers_shared_package_is_fixed_in_its_leader(world, verdicts):
    follow(world)
    own = Flaw("own", "1", ("2",))
    leader, follower = fix(world, of_image(world, CLICK, own, name="worker", checksum="0" * 64))
    assert (changed(leader), leader.fixed) == ({"click": "8.2"}, [])
    assert (changed(follower), len(follower.fixed)) == ({"click": "8.2", "own": "2"}, 2)
    assert {target.name for target in verdicts.checked} == {"app", "worker"}


@pytest.mark.slow
def test_a_follower_can_hold_a_fix_of_its_leader(world, verdicts):
    follow(world, "click<8.2")
    verdicts.fails = lambda name, lock: name == "worker" and lock.main.versions()["aiohttp"] == "3.12"
    leader, follower = fix(world, of_image(world, CLICK, AIOHTTP))
    assert "worker is same-as app, and holds it" in reasons(leader.unfixed)["click"]
    assert "breaks the check node of worker" in reasons(leader.unfixed)["aiohttp"]
    assert (leader.outcome, follower.outcome) == ("current", "current")


@pytest.mark.slow
def test_a_path_picks_the_env_and_equal_copies_move_with_it(world):
    release(world, lib="1 2")
    envs = '[envs.old]\npip = ["lib<1.9"]\n[envs.held]\npip = ["click==8.1"]\n[envs.free]\npip = []'
    world.spec("lib", more=envs).lock()
    release(world, lib="1.5 2.5", click="8.2")
    site = "lib/python3.11/site-packages"
    flaws = [
        Flaw("lib", "1", ("1.5", "2.5"), path=f"/opt/conda/envs/old/{site}/lib-1.dist-info/METADATA"),
        Flaw("click", "8.1", ("8.2",), path=f"/opt/conda/envs/free/{site}/click-8.1.dist-info/METADATA"),
    ]
    report = fix(world, of_image(world, *flaws))
    assert {(each.env, each.package, each.new) for each in report.changed} == {
        ("old", "lib", "1.5"),
        *((env, "click", "8.2") for env in ("main", "old", "free")),
    }
    assert reasons(report.unfixed)["click"].startswith("In the env held, the spec holds it")


@pytest.mark.slow
def test_cpython_and_the_conda_programs_own_packages_are_fixed(world):
    world.conda.add("click", "8.1", "python", provides="click")
    world.conda.add("conda", "26.1", "python", "click")
    world.lock(upgrade_packages=["conda"])
    for version in ("8.2", "8.3"):
        world.conda.add("click", version, "python", provides="click")
    release(world, click="8.2")
    for version in (f"{world.python}.10", f"{world.python}.11", "3.99.1"):
        world.conda.add("python", version)
    flaws = [
        Flaw(
            "click",
            "8.1",
            ("8.2",),
            path="/opt/conda/lib/python3.11/site-packages/click-8.1.dist-info/METADATA",
        ),
        Flaw(
            "python",
            f"{world.python}.9",
            (f"{world.python}.10", "3.99.1"),
            "binary",
            "/opt/conda/bin/python3",
        ),
        Flaw("python", f"{world.python}.9", ("3.99.1",), "binary", "/opt/conda/bin/python3", "CVE-2"),
    ]
    report = fix(world, grype(*flaws, target={"labels": labels("app", "0" * 64)}))
    assert {(each.part, each.package, each.new) for each in report.changed} == {
        ("conda program", "click", "8.2"),
        *((part, "python", f"{world.python}.10") for part in ("conda program", "main conda")),
    }
    assert f"The spec holds it below 3.99.1: python={world.python}" in reasons(report.unfixed)["python"]


@pytest.mark.slow
def test_debian_moves_what_a_fix_depends_on_and_says_what_holds_the_rest(world, debian_archive):
    debian_archive.add(deb("top", depends="mid"), deb("mid", depends="low"), deb("low"), *tls("3.0-1"))
    world.spec(more='apt = ["top", "libtls", "tls-tools=1:3.0-1"]').lock()
    newer = deb("top", "2.0", depends="mid, new"), deb("new", depends="low (>= 2)"), deb("low", "2.0")
    debian_archive.add(*newer, deb("mid", "2.0", depends="low"), deb("curl", "2.0"), *tls("3.0-2"))
    flaws = [
        Flaw("top", "1.0", ("2.0",), "deb"),
        Flaw("curl", "1.0", ("3.0",), "deb"),
        Flaw("libtls", "3.0-1+b1", ("3.0-2",), "deb"),
    ]
    report = fix(world, trivy(*flaws))
    assert changed(report) == {"top": "2.0", "new": "1.0", "low": "2.0"}
    assert "fixed in 3.0, and the newest that apt is offered is 2.0" in reasons(report.unfixed)["curl"]
    assert "The spec holds it: tls-tools=1:3.0-1" in reasons(report.unfixed)["libtls"]


@pytest.mark.slow
def test_a_fix_whose_old_file_is_gone_is_in_every_trial(world, debian_archive, verdicts):
    world.spec(more='apt = ["make"]').lock()
    supersede(debian_archive, deb("curl", "2.0"))
    del debian_archive.files["/pool/main/curl_1.0_all.deb"]
    world.empty_cache()
    release(world, click="8.2")
    verdicts.fails = lambda name, lock: lock.main.versions()["click"] == "8.2"
    report = fix(world, trivy(CLICK, Flaw("curl", "1.0", ("2.0",), "deb")))
    assert (changed(report), report.gone, [*reasons(report.unfixed)]) == (
        {"curl": "2.0"},
        ["curl"],
        ["click"],
    )
    assert {pin.version for each in verdicts.checked for pin in each.lock.files() if pin.name == "curl"} == {
        "2.0"
    }


def test_what_the_base_image_brings_is_not_fixed_and_the_reason_says_how(tmp_path):
    target = made_up(tmp_path, ON_BASE, from_base={"idna": "3.4"})
    flaws = [
        Flaw("libc6", "2.36-9", ("2.36-9+deb12u1",), "deb"),
        Flaw("idna", "3.4", ("3.7",), path="/usr/lib/python3/dist-packages/idna-3.4.egg-info/PKG-INFO"),
        Flaw("python", "3.11.9", ("3.11.10",), "binary", "/usr/bin/python3"),
    ]
    (path := tmp_path / "report.json").write_text(json.dumps(grype(*flaws)))
    (report,) = refresh_images(Project(tmp_path), [target], RefreshOptions(fix=[path]))
    assert [each.reason.partition(",")[0] for each in report.unfixed] == ["It comes with the base image"] * 3
    assert 'add "libc6=2.36-9+deb12u1" to apt' in reasons(report.unfixed)["libc6"]


@pytest.mark.slow
def test_a_report_of_one_platform_fixes_each_that_is_selected(world):
    world.spec(top='platforms = ["linux/amd64", "linux/arm64"]')
    pipeline.lock(project := world.project, Selection(), LockOptions())
    release(world, click="8.2")
    (path := world.root / "report.json").write_text(json.dumps(of_image(world, CLICK)))
    targets = [current_target(project, project.definition("app"), each) for each in Platform]
    assert (
        list(map(changed, refresh_images(project, targets, RefreshOptions(fix=[path]))))
        == [{"click": "8.2"}] * 2
    )


@pytest.mark.engine
def test_the_command_lists_its_verdicts_and_refuses_a_malformed_report(world, imagebuild):
    before, path = world.written(), world.root / "report.json"
    path.write_text(json.dumps(pip_audit(Flaw("click", "8.1"))))
    (image,) = imagebuild(world.root, "refresh", "--fix", path.name, "--json").ok().json["images"]
    unfixed = {"id": "CVE-1", "package": "click", "reason": "There is no fixed version."}
    assert (image["outcome"], image["fixed"], image["unfixed"]) == ("current", [], [unfixed])
    path.write_text(path.read_text()[:-20])
    refused = imagebuild(world.root, "refresh", "--fix", path.name)
    assert (refused.code, world.written()) == (2, before)
    assert "error: report.json:1: the JSON is cut short" in refused.stderr


def test_a_report_about_another_image_is_refused(world):
    release(world, click="8.2", torch="2.0")
    world.write(
        "train.toml", (world.root / "images/app.toml").read_text().replace("pip = [", 'pip = ["torch"')
    )
    shutil.copytree(world.path.parent.parent, world.root / "lockfiles/train")
    pipeline.lock(world.project, Selection(["train"]), LockOptions())
    other_arch = {"amd64": "arm64", "arm64": "amd64"}[world.platform.arch]
    before = world.written()
    for cause, scan in {
        "it is about the image shop": of_image(world, CLICK, name="shop", checksum="0" * 64),
        "it is about the image train": of_image(world, CLICK, name="train"),
        f"it is about {other_arch}": of_image(world, CLICK, checksum="0" * 64, arch=other_arch),
        "imagebuild did not build": trivy(CLICK, config={"architecture": world.platform.arch}),
        "it is about debian 11": grype(CLICK, distro=("debian", "11")),
        "it lists the packages of train": pip_audit(CLICK, sound=[("torch", "2.0"), ("ray", "2.60.0")]),
        "the lock lacks 2 of the 3": pip_audit(CLICK, sound=[("flask", "3.0"), ("ray", "2.9.0")]),
    }.items():
        with pytest.raises(InputError, match=rf"report-1\.json: this report is not about app: {cause}"):
            fix(world, pip_audit(CLICK), scan)
    assert world.written() == before
    assert fix(world, of_image(world, name="train"), names=("app", "train")).name == "train"


def test_a_right_report_is_taken_with_weak_evidence_too(world):
    versions = world.project.read_lock("app", world.platform).main.versions()
    laptop = pip_audit(sound=[*versions.items(), *((f"tool-{number}", "1") for number in range(30))])
    assert fix(world, laptop, of_image(world, name="its-old-name"), grype()).outcome == "current"


def test_a_reports_text_stays_text(world):
    hostile = "x\x1b[2J`|\n# @team [click](https://example.com) <b>"
    report = fix(world, of_image(world, Flaw(hostile, hostile, id=hostile)))
    assert all(line.isprintable() for line in refresh_text(report).splitlines())
    (row,) = (line for line in refresh_markdown(report).splitlines() if "@team" in line)
    assert set("".join(row.split("`")[::2])) == {"|", " "}
