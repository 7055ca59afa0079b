"""Better remedies for parse errors caused by pasted text or merge conflict markers."""

from builder.errors import InputError

_MARKS = {
    "\u00a0": "That line or the one before has a no-break space; type a plain one.",
    "```": "Remove the ``` lines of Markdown.",
    "<<<<<<< ": "Resolve the merge conflict in it.",
}


def explained(error: InputError, text: str, line: int | None = None) -> InputError:
    """Replace the error's remedy if its line, or the one before, contains one of the marks.

    `line` is the line within `text`, if that is only a part of the error's file.
    """
    number = line or (error.origin and error.origin.line) or 1
    lines = "\n".join(text.split("\n")[max(number - 2, 0) : number])
    remedy = next((remedy for mark, remedy in _MARKS.items() if mark in lines), error.remedy)
    return InputError(error.cause, remedy, error.origin)
