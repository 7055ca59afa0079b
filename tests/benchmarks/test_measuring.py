import sys

import pytest

from benchmarks.measuring import BenchmarkError, Pushed, timed

_HOLDS_MEMORY = "import time; held = b'x' * 200_000_000; time.sleep(1)"


def test_a_command_that_fails_gives_no_figure():
    with pytest.raises(BenchmarkError, match="out of disk"):
        timed("sh", "-c", 'echo "out of" disk >&2; exit 1')


def test_a_childs_memory_counts_in_the_total_and_not_as_the_commands_own():
    parent = "import subprocess, sys; subprocess.run([sys.executable, '-c', sys.argv[1]])"
    peaks = timed(sys.executable, "-c", parent, _HOLDS_MEMORY, watch_memory=True).peaks
    assert 0 < peaks.own < 200_000_000 < peaks.total


def test_a_change_sends_its_new_blobs_but_a_node_pulls_every_layer_above_it_too():
    old = Pushed("old", ("config", 1), [("system", 1000), ("small", 10), ("top", 100)])
    new = Pushed("new", ("config-2", 1), [("system", 1000), ("small-2", 20), ("top", 100)])
    assert (new.new_since(old), new.pulled_over(old), old.pulled_over(old)) == (21, 120, 0)
