import re
import subprocess
from getopt import gnu_getopt

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pip._internal.commands import create_command
from uv import find_uv_bin

from builder.formats.command_line import PIP, UV_RUN, parse


def test_the_table_agrees_with_the_installed_pip():
    options = create_command("install").parser.option_list_all
    takes_value = {name: each.takes_value() for each in options for name in str(each).split("/")}
    assert {name: name in PIP for name in takes_value} == takes_value


@pytest.mark.parametrize(("command", "table"), [("run", UV_RUN), ("pip install", PIP)])
def test_the_table_has_each_option_of_the_installed_uv_that_takes_a_value(command, table):
    text = subprocess.check_output([find_uv_bin(), *command.split(), "--help"], text=True)
    names = {name for pair in re.findall(r"^ +(?:(-\w), )?(--[\w-]+) <", text, re.M) for name in pair if name}
    assert len(names) > 30
    assert names - table == set()


WORDS = ["-q", "-qU", "-r", "-rfile", "-Ur", "--log", "--log=a=b", "--log=", "--user", "--", "-", "six"]


@given(st.lists(st.sampled_from(WORDS), max_size=6))
def test_words_are_split_as_getopt_splits_them(words):
    line = parse([*words, "last"], ("-r", "--log"), mixed=True)
    assert (line.options, line.operands) == gnu_getopt([*words, "last"], "qUr:", ["log=", "user"])
