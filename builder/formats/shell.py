"""Split a shell script into commands. Nothing is run or expanded."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace

_SUBSTITUTION = r"\$\((?:[^()]|\([^()]*\))*\)"
_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*\""""
_TOKEN = re.compile(
    rf"""
      (?P<blank>[ \t]+|\\\n|\#[^\n]*)
    | (?P<heredoc><<-?\ *['"]?(?P<end>\w+)['"]?(?P<body>.*?)\n\s*(?P=end)\b)
    | (?P<separator>&&|\|\||[;\n()]|&(?!>))
    | (?P<pipe>\|)
    | (?P<word>(?: {_QUOTED} | \\. | {_SUBSTITUTION} | `[^`]*` | [<>]& | &> | [^\s;&|()] )+)
    """,
    re.VERBOSE | re.DOTALL,
)
_OPENS, _CLOSES = ("if", "for", "while", "until", "case"), ("fi", "done", "esac")
_BEFORE_A_COMMAND = ("then", "do", "else")
# An output redirection, in words that are joined with NULs.
_REDIRECTION = r"\0(\d?>>?|&>>?)\0?"
_QUIET = re.compile(rf"{_REDIRECTION}(/dev/null|&\d)")
_INTRICATE = re.compile(r"\bcase \S+ in\b|\bfunction \w|\w *\(\)|=\(|\[\[|(?<!\$)\(\(")


@dataclass(frozen=True)
class Command:
    text: str
    line: int
    """Counted from 1, within the script."""
    words: list[str]
    """Empty for a block, a pipeline or a here-document that is kept whole."""
    after: tuple[str, ...]
    """The operators between the command before it and this one."""

    @property
    def arguments(self) -> list[str]:
        """Its words, without the redirections of output and their targets."""
        return re.sub(rf"{_REDIRECTION}(?!=)[^\0]+", "", "\0".join(self.words)).split("\0")


def commands_in(script: str, *, nested: bool = False, inner: bool = True) -> Iterator[Command]:
    """Yield the top-level commands, or with `nested`, every simple command at any depth.

    With `inner`, that includes what may be a script: here-documents, `$(…)` and strings of several lines.
    """
    tokens: list[re.Match[str]] = []
    operators: list[str] = []
    depth, starts_command, line, counted = 0, True, 1, 0
    for token in [*_TOKEN.finditer(script), None]:
        if token and (token["word"] or token["heredoc"] or (token["pipe"] and not nested)):
            if not nested:
                depth = max(0, depth + starts_command * ((token[0] in _OPENS) - (token[0] in _CLOSES)))
            starts_command = starts_command and token[0] in (*_BEFORE_A_COMMAND, *["{"] * nested)
            tokens += [] if nested and starts_command else [token]
        elif not token or not token["blank"]:
            starts_command = True
            if tokens and not (token and depth):
                start = tokens[0].start()
                line, counted = line + script.count("\n", counted, start), start
                is_whole = tokens[0][0] in _OPENS or any(each["heredoc"] or each["pipe"] for each in tokens)
                words = [] if is_whole and not nested else _words(tokens)
                yield Command(script[start : tokens[-1].end()], line, words, tuple(operators))
                for offset, text in _scripts_in(tokens) if nested and inner else ():
                    above = line - 1 + script.count("\n", start, offset)
                    for each in commands_in(text, nested=True):
                        yield replace(each, line=above + each.line)
                tokens, operators = [], []
            operators += [token[0]] if token and not tokens else []


def is_plain(script: str) -> bool:
    """Whether it has no `case`, function, array, `[[` or `((`, whose parts would be taken for commands."""
    return not _INTRICATE.search(re.sub(_QUOTED, "x", script, flags=re.DOTALL))


def _words(tokens: list[re.Match[str]]) -> list[str]:
    try:
        words = [" ".join(shlex.split(token[0].replace("\\\n", ""))) for token in tokens if token["word"]]
    except ValueError:
        return []
    return _QUIET.sub("", "\0".join(words)).split("\0")


def _scripts_in(tokens: list[re.Match[str]]) -> Iterator[tuple[int, str]]:
    """Yield the offset and text of possible inner scripts: here-documents, `$(…)`, multi-line strings."""
    for token in tokens:
        if token["heredoc"]:
            yield token.start("body"), token["body"]
        for found in re.finditer(f"{_QUOTED}|{_SUBSTITUTION}", token["word"] or "", re.DOTALL):
            if found[0].startswith("$") or "\n" in found[0].replace("\\\n", ""):
                yield token.start() + found.start(), found[0].removeprefix("$")[1:-1]
