import re
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from builder.model.incompatibilities import known_incompatibilities
from builder.model.ray_extras import Extras

ROOT = Path(__file__).parents[2]
ROWS = {row.id: row for row in known_incompatibilities()}
each_row = pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)


def releases_around(row):
    """Every version near one that the row names, the gaps between its edges included."""
    for clause in (*(row.bad or ()), *row.good):
        edge = Version(clause.version.removesuffix(".*"))
        for major in range(max(edge.major - 1, 0), edge.major + 2):
            for minor in range(max(edge.minor - 3, 0), edge.minor + 4):
                yield from (f"{major}.{minor}.{micro}" for micro in range(edge.micro + 15))


@each_row
def test_a_constraint_excludes_exactly_the_bad_versions(row):
    constraint = Requirement(row.constraint)
    assert constraint.name == row.package == canonicalize_name(row.package)
    for version in {"0.1", "999", *releases_around(row)}:
        assert (version in constraint.specifier) != row.is_bad(version), version


@each_row
def test_a_reproduction_lies_inside_its_row(row):
    case = row.reproduction
    assert row.applies_to(case.ray, case.python, Extras(case.ray, [row.extra or "default"]))
    assert row.is_bad(case.fails) if case.fails else row.missing
    assert not row.is_bad(case.works)


@each_row
def test_a_good_version_is_bad_in_no_other_row(row):
    case = row.reproduction
    others = [other for other in ROWS.values() if other.package == row.package]
    assert not [
        other.id for other in others if other.applies_to(case.ray, case.python) and other.is_bad(case.works)
    ]


@each_row
def test_a_reproduction_names_a_check(row):
    assert (ROOT / f"builder/stages/verify/checks/{row.reproduction.check}.py").exists()


def test_ids_are_unique_and_start_with_the_package():
    assert len(ROWS) == len(known_incompatibilities())
    for row in ROWS.values():
        assert re.fullmatch(rf"{row.package}(-[a-z0-9]+)+", row.id)


def test_the_manual_gives_the_edges_of_every_row():
    manual = (ROOT / "docs/incompatibilities.md").read_text()
    assert [id for id in ROWS if f"| `{id}` |" not in manual] == []


@pytest.mark.parametrize(
    ("ray", "python", "applies"),
    [("2.52.1", "3.10.19", True), ("2.53.0", "3.10.19", False), ("2.52.1", "3.11.0", False)],
)
def test_a_row_applies_only_to_its_rays_and_pythons(ray, python, applies):
    assert ROWS["click-sentinel"].applies_to(ray, python) is applies


@pytest.mark.parametrize(
    ("extras", "applies"),
    [(["serve"], True), (["all"], True), (["default", "client"], False), ([], False)],
)
def test_a_row_about_serve_leaves_images_without_serve_alone(extras, applies):
    assert ROWS["protobuf-field-label"].applies_to("2.44.1", "3.11", Extras("2.44.1", extras)) is applies


def test_a_prerelease_inside_the_bad_range_is_bad():
    assert ROWS["protobuf-field-label"].is_bad("7.34.0rc1")
