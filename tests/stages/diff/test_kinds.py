"""What `diff` says of downloads, single .debs, tools, nightlies and a base image's packages."""

from itertools import count, permutations

import pytest

from builder.errors import RefusedError
from builder.model.lock import LockedBuild, PipPackage, tools_key
from builder.model.sources import direct_debs
from builder.project import Project
from builder.stages.diff.alarms import refuse_replaced_files
from builder.stages.diff.changes import changes_between
from builder.stages.diff.pull_size import pull_between
from builder.stages.diff.report import change_blocks, change_lines
from tests.made_up_locks import (
    AMD64,
    DOWNLOADS,
    ON_BASE,
    conda,
    deb,
    downloads,
    made_up,
    pin,
    wheel,
    with_lock,
)
from tests.samples import MINIMAL


def changes(old, new):
    return {each.package: each for each in changes_between(new.definition, old.lock, new.lock)}


def alarmed(old, new):
    return {name for name, each in changes(old, new).items() if each.alarm}


def test_a_commit_only_moves_and_other_bytes_at_an_address_are_an_alarm(tmp_path):
    old = made_up(tmp_path, MINIMAL + DOWNLOADS)
    new = with_lock(old, downloads=downloads(old.definition, "new", "next"))
    found = changes(old, new)
    assert {name: (each.kind, each.move, bool(each.alarm)) for name, each in found.items()} == {
        "tool": ("download", "rebuilt", True),
        **dict.fromkeys(("scripts", "model", "cli"), ("download", "moved", False)),
    }
    assert found["scripts"].required_by == ["[[download]] to /opt/scripts"]
    assert any(line.startswith("  ↔ scripts ") for line in change_lines([*found.values()]))
    assert "| `model` | moved |" in "\n".join(change_blocks([*found.values()]))
    with pytest.raises(RefusedError, match="tool has another hash"):
        refuse_replaced_files(old.lock, new.lock)


def test_a_git_tag_that_moved_or_a_commit_with_other_files_is_an_alarm(tmp_path):
    old = made_up(tmp_path, MINIMAL + DOWNLOADS)
    tagged = with_lock(old, downloads=downloads(old.definition, "new", "next", is_tag=True))
    assert alarmed(old, tagged) == {"tool", "scripts"}
    tampered = with_lock(old, downloads=downloads(old.definition, "new"))
    assert alarmed(old, tampered) == {"tool", "scripts", "model", "cli"}


def test_another_address_in_the_spec_is_no_alarm(tmp_path):
    old = made_up(tmp_path, MINIMAL + DOWNLOADS)
    new = made_up(tmp_path, MINIMAL + DOWNLOADS.replace('.com/tool"', '.com/v2/tool"'))
    new = with_lock(new, downloads=downloads(new.definition, "new")[:1] + old.lock.downloads[1:])
    assert [(each.move, each.alarm) for each in changes(old, new).values()] == [("moved", None)]


@pytest.mark.parametrize(
    ("version", "source", "expected"),
    [
        ("3.0.0.dev0", "url-0123456789", set()),
        ("3.0.0", "url-0123456789", {"ray"}),
        ("3.0.dev0", "flat", {"ray"}),
    ],
)
def test_only_a_development_release_at_an_address_may_change(tmp_path, version, source, expected):
    old, new = (made_up(tmp_path, MINIMAL, pip=[wheel("ray", version, source, content=day)]) for day in "12")
    assert changes(old, new)["ray"].move == "rebuilt"
    assert alarmed(old, new) == expected


def test_a_deb_that_changed_at_its_address_is_an_alarm_whatever_its_version(tmp_path):
    spec = MINIMAL + '[packages]\napt = ["git", "https://example.com/latest.deb?token=hunter2"]\n'
    (direct,) = direct_debs(made_up(tmp_path, spec).definition, AMD64).values()
    old, new = (made_up(tmp_path, spec, debs=[deb("agent", v, direct.source), deb("libx", v)]) for v in "12")
    found = changes(old, new)
    assert (found["agent"].move, alarmed(old, new)) == ("upgraded", {"agent"})
    assert (found["agent"].required_by, found["libx"].required_by) == (["latest.deb"], ["git", "latest.deb"])


def test_a_tool_is_there_for_its_command_or_its_build(tmp_path):
    spec = MINIMAL + '[sdists.fast]\napt = ["g++"]\n[[run]]\ncommand = "make"\napt = ["make"]\n'
    tools = {tools_key(["make"]): ("make", "libx"), tools_key(["g++"]): ("libx",)}

    def at(version):
        build = LockedBuild(conda=(conda("nvcc", version),))
        sdist = pin(PipPackage, "fast", "1", "pypi", "fast-1.tar.gz", build=build)
        debs = [deb(name, version, group="tool") for name in ("make", "libx")]
        return made_up(tmp_path, spec, pip=[sdist], debs=debs, tools=tools)

    assert {name: (each.kind, each.required_by) for name, each in changes(at("1"), at("2")).items()} == {
        "make": ("debian", ["[[run]] 1"]),
        "libx": ("debian", ["[[run]] 1", "building fast"]),
        "nvcc": ("conda", ["building fast"]),
    }


def test_a_base_images_package_has_a_direction(tmp_path):
    old, new = (made_up(tmp_path, ON_BASE, from_base={"numpy": each}) for each in ("2.0", "2.0rc1"))
    (numpy,) = changes(old, new).values()
    assert (numpy.kind, numpy.move, numpy.env, numpy.part) == ("pip", "downgraded", "main", "base pip")
    assert (numpy.required_by, numpy.alarm) == (["[base] image"], None)


def pull(root, old, new):
    return pull_between(Project(root), new.definition, old.lock, new.lock)


@pytest.mark.parametrize(
    ("table", "fields", "size"),
    [
        ('hf = "team/model"', {"size": 8 * 10**9}, 16),
        ('git = "https://example.com/a.git"\nto = "/opt/a"', {"size": 12 * 10**9, "parts": 2}, 12),
    ],
)
def test_a_download_in_several_layers_is_pulled_once(tmp_path, table, fields, size):
    old = made_up(tmp_path, f"{MINIMAL}[[download]]\n{table}\n")
    new = with_lock(old, downloads=downloads(old.definition, "new", "next", **fields))
    assert pull(tmp_path, old, new).bytes // 10**9 == size


def test_tools_are_not_pulled(tmp_path):
    spec, tools = MINIMAL + '[[run]]\ncommand = "make"\napt = ["make"]\n', {tools_key(["make"]): ("make",)}
    old, new = (
        made_up(tmp_path, spec, debs=[deb("make", v, group="tool", size=10**9)], tools=tools) for v in "12"
    )
    assert pull(tmp_path, old, new).bytes < 10**9


SPECS = [
    MINIMAL,
    ON_BASE + DOWNLOADS,
    MINIMAL + '[sdists.fast]\nconda = ["nvcc"]\n[[run]]\ncommand = "a"\napt = ["gcc"]\n',
]


@pytest.mark.parametrize(("before", "after"), list(permutations(SPECS, 2)), ids=count())
def test_a_lock_from_before_the_spec_had_these_keys_can_be_compared(tmp_path, before, after):
    sdist = pin(PipPackage, "fast", "1", "pypi", "fast-1.tar.gz")
    old, new = (made_up(tmp_path, spec, pip=[sdist]) for spec in (before, after))
    changes(old, new)
    assert pull(tmp_path, old, new).layers
