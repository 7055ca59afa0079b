"""Run a user's code, and return what it prints."""

import contextlib
import io


def main(code: str) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(code, "<driver>", "exec"), {"__name__": "__main__"})
    return printed.getvalue()
