"""A shell script as its simple commands. Nothing is expanded."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

_TOKEN = re.compile(
    r"""
      (?P<blank>[ \t]+|\\\n|\#[^\n]*)
    | (?P<heredoc><<-?\ *['"]?(?P<end>\w+)['"]?.*?\n\s*(?P=end)\b)
    | (?P<separator>&&|\|\||[;\n()]|&(?!>))
    | (?P<word>(?:
          '[^']*' | "(?:\\.|[^"\\])*" | \\.
        | \$\((?:[^()]|\([^()]*\))*\) | `[^`]*`
        | [<>]& | &> | \|(?!\|) | [^\s;&|()]
      )+)
    """,
    re.VERBOSE | re.DOTALL,
)
_OPENS, _CLOSES = ("if", "for", "while", "until", "case"), ("fi", "done", "esac")
_QUIET = re.compile(r"\0(\d?>>?|&>>?)\0?(/dev/null|&\d)")


@dataclass(frozen=True)
class Command:
    text: str
    line: int
    """Counted from 1, within the script."""
    words: list[str]
    """None at all for a block, a pipeline or a here-document, which cannot be taken apart."""


def commands_in(script: str) -> Iterator[Command]:
    tokens: list[re.Match[str]] = []
    depth, starts_command, line, counted = 0, True, 1, 0
    for token in [*_TOKEN.finditer(script), None]:
        if token and (token["word"] or token["heredoc"]):
            depth = max(0, depth + starts_command * ((token[0] in _OPENS) - (token[0] in _CLOSES)))
            starts_command = starts_command and token[0] in ("then", "do", "else")
            tokens.append(token)
        elif not token or token["separator"]:
            starts_command = True
            if tokens and not (token and depth):
                start = tokens[0].start()
                line, counted = line + script.count("\n", counted, start), start
                yield Command(script[start : tokens[-1].end()], line, _words(tokens))
                tokens = []


def _words(tokens: list[re.Match[str]]) -> list[str]:
    if tokens[0][0] in _OPENS or any(token["heredoc"] or token[0] == "|" for token in tokens):
        return []
    try:
        words = [" ".join(shlex.split(token[0].replace("\\\n", ""))) for token in tokens]
    except ValueError:
        return []
    return _QUIET.sub("", "\0".join(words)).split("\0")
