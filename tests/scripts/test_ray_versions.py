"""The sweep's table, bisection and drafts. Its search is that of `refresh`, which has tests of its own."""

import importlib
import json
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from builder.model.platform import Platform
from builder.model.refreshing import Hold, Kind
from builder.project import Project
from tests.conftest import REPOSITORY

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(REPOSITORY / "scripts")
    sweep, search = map(importlib.import_module, ("ray_versions", "ray_versions_search"))


def test_a_result_replaces_only_its_own_line():
    def line(ray, python="3.11.9", dependencies="newest", passed=1):
        return f"| {ray} | {python} | {dependencies} | none | {passed} | none | none | none | 2026-01-01 |"

    head = f"Before.\n\n{sweep.HEADER}\n| --- |\n"
    page, again = f"{head}\nAfter.\n", line("2.12.0", "3.11.10", passed=2)
    others = [line("2.9.3"), line("2.12.0", "3.10.1"), line("2.12.0", dependencies="contemporary")]
    for new in [line("2.12.0"), *reversed(others), again]:
        page = sweep.with_line(page, new)
    assert page == head + "\n".join([*others[:2], again, others[2]]) + "\n\nAfter.\n"


def test_the_workflow_gets_at_least_twelve_releases(capsys):
    assert sweep.main(["--list"]) == 0
    rays = json.loads(capsys.readouterr().out)
    assert len(rays) >= 12
    assert (rays[0], rays[-1]) == ("2.9.3", "newest")


def test_the_options_reach_the_spec(tmp_path):
    pip = 'six; python_version > "3"'
    options = sweep.parse(["--pip", pip, "--dependencies", "contemporary"])
    (tmp_path / "images").mkdir()
    (tmp_path / "images/a.toml").write_text(sweep.spec_text("2.44.1", "3.12", options))
    spec = Project(tmp_path).definition("a").spec
    assert (spec.python, spec.packages.pip, spec.ray.dependencies) == ("3.12", [pip], "contemporary")
    assert {"default", "client", "serve", "data", "tune", "train", "rllib"} == set(spec.ray.extras)


@given(st.integers(1, 20), st.integers(1, 20), st.sets(st.integers(0, 40)))
def test_the_bisection_finds_the_edge_and_names_what_it_could_not_try(good, bad, conflicting):
    versions = [str(number) for number in range(good + bad)]
    edge = search.first_bad(versions, lambda each: None if int(each) in conflicting else int(each) < good)
    assert int(edge.works) < good <= int(edge.fails)
    assert list(edge.untried) == versions[int(edge.works) + 1 : int(edge.fails)]
    assert set(map(int, edge.untried)) <= conflicting


def test_a_draft_is_toml_whatever_the_error_says():
    lock, error = Project(REPOSITORY).read_lock("ray-serve", Platform.of_machine()), 'a "b"\n\\c ✗'
    hold = Hold("toy", Kind.PIP, "4.0", "1.0", "serve", error)
    row = tomllib.loads(search.bad_row(lock, hold, search.Edge("2.1", "3.0")))["toy-serve"]
    assert (row["bad"], row["good"], row["extra"], row["symptom"]) == (">=3.0", "<3.0", "serve", error)
