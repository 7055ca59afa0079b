"""What text brings along from a page, a chat or a merge, and a parser's own message does not name."""

from builder.errors import InputError

_MARKS = {
    "\u00a0": "That line or the one before has a no-break space; type a plain one.",
    "```": "Remove the ``` lines of Markdown.",
    "<<<<<<< ": "Resolve the merge conflict in it.",
}


def explained(error: InputError, text: str) -> InputError:
    """The error, with a better remedy if its line or the one before has such a mark."""
    number = (error.origin and error.origin.line) or 1
    lines = "\n".join(text.split("\n")[max(number - 2, 0) : number])
    remedy = next((remedy for mark, remedy in _MARKS.items() if mark in lines), error.remedy)
    return InputError(error.cause, remedy, error.origin)
