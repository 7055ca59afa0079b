import json
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from builder.model.checks import CheckResult, Status
from builder.model.platform import Platform
from builder.model.refreshing import Hold, Kind, Outcome, RefreshReport
from builder.stages.diff.versions import is_older
from builder.stages.refresh.report import refresh_markdown
from tests.conftest import REPOSITORY
from tests.servers import program
from tests.stages.init.workflows.runner import git

LOCK = "lockfiles/ray-serve/linux-amd64/lock.json"


@pytest.fixture
def project(tmp_path):
    """A project in a subfolder of its git repository."""
    for folder in ("images", "lockfiles"):
        shutil.copytree(REPOSITORY / folder, tmp_path / "project" / folder)
    git(tmp_path, "init")
    git(tmp_path, "add", "--all")
    git(tmp_path, "commit", "--message=Lock")
    return tmp_path / "project"


@pytest.fixture
def diff(project, imagebuild, tmp_path_factory):
    cache = {"IMAGEBUILD_CACHE_DIR": tmp_path_factory.mktemp("cache")}
    arguments = "diff", "ray-serve", "--platform", "linux/amd64"
    return lambda *more: imagebuild(project, *arguments, *more, env=cache)


def edit(project, place, package, **fields):
    """With no fields, the package is removed."""
    lock = pins = json.loads((project / LOCK).read_text())
    for key in place.split("."):
        pins = pins[key]
    pin = next(pin for pin in pins if pin["name"] == package)
    if fields:
        pin |= {"sha256": package.encode().hex().ljust(64, "0")} | fields
    else:
        pins.remove(pin)
    (project / LOCK).write_text(json.dumps(lock))


def test_each_change_has_its_env_its_kind_and_the_requirement_behind_it(project, diff):
    assert diff().ok().stdout == "ray-serve (linux/amd64): nothing changed since HEAD\n"
    edit(project, "main.pip", "yarl", version="99")
    edit(project, "envs.minimal-example.pip", "humanize", name="inflect")
    edit(project, "main.conda", "readline", version="1.0")
    edit(project, "main.conda", "bzip2", file="linux-64/bzip2-1.0.8-other_11.conda")
    edit(project, "debian.packages", "curl", version="1:1.0")
    changes = {change["package"]: change for change in diff("--json").ok().json["images"][0]["changed"]}
    assert {name: (each["env"], each["kind"], each["move"]) for name, each in changes.items()} == {
        "yarl": ("main", "pip", "upgraded"),
        "humanize": ("minimal-example", "pip", "removed"),
        "inflect": ("minimal-example", "pip", "added"),
        "readline": ("main", "conda", "downgraded"),
        "bzip2": ("main", "conda", "rebuilt"),
        "curl": (None, "debian", "upgraded"),
    }
    assert (changes["yarl"]["required_by"], changes["yarl"]["through"]) == (
        ["ray[client,serve]"],
        ["aiohttp"],
    )
    assert changes["readline"]["required_by"][0] == "python=3.11"
    assert changes["humanize"]["required_by"] == ["humanize"]
    assert "for ray[client,serve] > aiohttp" in diff().ok().stdout
    assert "| `inflect` | added |" in diff("--markdown").ok().stdout


@pytest.mark.parametrize(
    ("place", "package", "file"),
    [
        ("main.pip", "yarl", {}),
        ("main.pip", "yarl", {"file": "yarl-1-1-py3-none-any.whl"}),
        ("main.conda", "bzip2", {}),
        ("debian.packages", "curl", {}),
    ],
)
def test_another_hash_for_the_same_version_is_an_alarm(project, diff, place, package, file):
    edit(project, place, package, sha256="f" * 64, **file)
    result = diff()
    assert result.code == 1
    assert result.stdout.splitlines()[1].startswith("ALARM")


def test_a_node_pulls_the_changed_layer_and_those_above_it(project, diff):
    def pull():
        return diff("--json").ok().json["images"][0]["pull"]

    assert pull()["bytes"] == 0
    edit(project, "main.pip", "yarl", version="99")
    small = pull()
    edit(project, "debian.packages", "curl", version="99")
    whole = pull()
    assert 0 < small["bytes"] < whole["bytes"] / 5
    assert small["layers"] < whole["layers"] == whole["of_layers"]
    assert not whole["exact"]


def test_a_base_image_that_moved_is_no_alarm_and_its_unchanged_layers_are_not_pulled(project, diff):
    def rebase(*hashes):
        blobs = [
            {"name": "base", "version": h * 12, "source": "base", "file": h, "size": 10**10, "sha256": h * 64}
            for h in hashes
        ]
        base = {"manifest": blobs[-1], "config": blobs[-1], "layers": blobs}
        base |= {"distribution": "debian", "release": "bookworm", "glibc": "2.36"}
        (project / LOCK).write_text(json.dumps(json.loads((project / LOCK).read_text()) | {"base": base}))

    rebase("a", "c")
    git(project, "commit", "--all", "--message=Use a base image")
    rebase("a", "b")
    (image,) = diff("--json").ok().json["images"]
    assert [(change["kind"], change["move"]) for change in image["changed"]] == [("base", "upgraded")]
    assert image["pull"]["bytes"] // 10**10 == 1


def test_a_lock_that_the_revision_lacks_is_all_new(project, diff):
    git(project, "rm", "--cached", LOCK)
    git(project, "commit", "--message=Unlock")
    assert {change["move"] for change in diff("--json").ok().json["images"][0]["changed"]} == {"added"}
    assert diff("--against", "HEAD~1", "--json").ok().json["images"][0]["changed"] == []


@pytest.mark.parametrize("revision", ["absent", "--output=file", ""])
def test_an_unknown_revision_is_bad_input(diff, revision):
    result = diff(f"--against={revision}")
    assert (result.code, "git has no revision" in result.stderr) == (2, True)


debian_versions = st.from_regex(r"([12]:)?[0-9][01a.+~]{0,4}(-[019b.+~]{1,3})?", fullmatch=True)


@given(debian_versions, debian_versions)
def test_debian_versions_are_ordered_as_dpkg_orders_them(left, right):
    older = subprocess.run([program("dpkg"), "--compare-versions", left, "lt", right]).returncode == 0
    assert is_older(Kind.DEBIAN, left, right) == older


@given(st.text(alphabet="`|\\\n<@#[] a"))
def test_an_error_stays_inside_its_cell_of_the_report(error):
    hold = Hold("a", Kind.PIP, "2", "1", "node", f"said {error}")
    checks = [CheckResult("node", Status.PASSED, "fine")]
    report = RefreshReport("app", Platform.AMD64, Outcome.REFRESHED, "none", [], [hold], checks=checks)
    (row,) = (line for line in refresh_markdown(report).splitlines() if "said" in line)
    assert row.count("`") == 10
    assert row.count("|") - row.count("\\|") == 6
    assert "\\\\|" not in row
