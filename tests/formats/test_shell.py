import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from builder.formats.shell import commands_in


@pytest.mark.parametrize(
    ("script", "commands"),
    [
        ("a 'b; c' # d\ne \\\n f", [(1, ["a", "b; c"]), (2, ["e", "f"])]),
        ("a x-$(b; c) || d &> /dev/null", [(1, ["a", "x-$(b; c)"]), (1, ["d"])]),
        ("a | b\nc", [(1, []), (2, ["c"])]),
        ("if a; then\n if b; then pip install c; fi\nfi\nd", [(1, []), (4, ["d"])]),
        ("cat <<'E' > f\npip install a\nE\nb", [(1, []), (4, ["b"])]),
    ],
)
def test_only_plain_commands_are_taken_apart(script, commands):
    assert [(command.line, command.words) for command in commands_in(script)] == commands


@pytest.mark.parametrize(
    ("script", "commands"),
    [
        ("a|b > log c", [(1, ["a"]), (1, ["b", "c"])]),
        (
            "if true; then\n  a x>=2\nelse { b; }; fi",
            [(1, ["if", "true"]), (2, ["a", "x>=2"]), (3, ["b"]), (3, ["}"]), (3, ["fi"])],
        ),
        ("bash <<E\na\nE\nb", [(1, ["bash"]), (2, ["a"]), (4, ["b"])]),
        ('x=$(a; b) "$(c)"', [(1, ["x=$(a; b)", "$(c)"]), (1, ["a"]), (1, ["b"])]),
        ('sh -c "\na\n" && b', [(1, ["sh", "-c", "\na\n"]), (2, ["a"]), (3, ["b"])]),
    ],
)
def test_nested_commands_are_found_on_their_lines(script, commands):
    assert [(each.line, each.arguments) for each in commands_in(script, nested=True)] == commands


WORDS = st.lists(st.text("ab '\"$;&|()#\\", min_size=1).map(lambda word: f"x{word}x"), min_size=1, max_size=3)


@given(st.lists(st.tuples(st.sampled_from(["&&", "||", ";", "\n"]), WORDS), max_size=4), st.booleans())
def test_quoted_words_and_their_operators_come_back_as_written(commands, nested):
    script = "true " + " ".join(f"{operator} {shlex.join(words)}" for operator, words in commands)
    _, *found = commands_in(script, nested=nested)
    assert [(*each.after, each.words) for each in found] == commands


@given(st.text("ab \n'\"$;&|()#\\<>{E", max_size=40), st.booleans())
def test_any_text_is_read_and_each_command_lies_on_one_of_its_lines(script, nested):
    for command in commands_in(script, nested=nested):
        assert command.text.split("\n")[0] in script.split("\n")[command.line - 1]
