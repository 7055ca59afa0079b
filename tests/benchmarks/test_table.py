import pytest

from benchmarks.suites import SUITES
from benchmarks.table import Figures, Machine, saved_tables

ROWS = SUITES["serve"].rows


def figures(folder, driver="overlay2"):
    return Figures(folder, "serve", Machine(2, "20.10", driver), ROWS)


def add(to, row, ours, theirs=()):
    for side, values in (("imagebuild", ours), ("baseline", theirs)):
        for value in values:
            to.add(row, side, value)
    return to


def cells(of, row):
    line = next(line for line in of.table().splitlines() if line.startswith(f"| {ROWS[row].title} |"))
    return [cell.strip() for cell in line.split("|")[2:-1]]


@pytest.mark.parametrize(
    ("driver", "target"), [("overlay2", "0.35 ×: met"), ("fuse-overlayfs", "0.2 ×: missed")]
)
def test_the_ratio_of_the_medians_is_held_to_the_storage_drivers_target(tmp_path, driver, target):
    measured = add(figures(tmp_path, driver), "cold", [10, 30, 500], [90, 100, 110])
    assert cells(measured, "cold") == ["30.0 s", "100 s", "0.300 ×", target, "3"]
    assert measured.table().startswith(f"2 cores, Docker 20.10 on {driver}:")


def test_a_row_with_two_targets_is_judged_on_each(tmp_path):
    measured = add(figures(tmp_path), "verify", [61], [200])
    assert cells(measured, "verify")[3] == "0.6 ×: met; under 60 s: missed"


def test_a_baseline_that_was_stopped_cannot_show_a_miss(tmp_path):
    measured = add(figures(tmp_path), "lock", [10])
    measured.add("lock", "baseline", 100, at_least=True)
    assert cells(measured, "lock")[1:4] == ["at least 100 s", "at most 0.100 ×", "0.05 ×: not shown"]


def test_a_command_replaces_both_sides_of_the_rows_that_it_measures_and_no_others(tmp_path):
    add(add(figures(tmp_path), "cold", [10], [100]), "app", [3])
    again = add(figures(tmp_path), "cold", [20])
    assert cells(again, "cold") == ["20.0 s", "", "", "", "1"]
    assert cells(again, "app") == ["3.00 s", "", "", "under 5 s: met", "1"]


def test_each_storage_driver_keeps_a_table_of_its_own(tmp_path):
    slow = add(figures(tmp_path, "fuse-overlayfs"), "cold", [10], [200])
    quick = add(figures(tmp_path), "cold", [10], [50])
    assert saved_tables(tmp_path, "serve", ROWS) == f"{slow.table()}\n\n{quick.table()}"
    assert cells(quick, "cold")[1] == "50.0 s"
