"""Real programs and libraries with debug symbols, compiled here."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.servers import output_of

SOURCE = b"""
#include <stdio.h>
static int __attribute__((noinline)) private_twice(int n) { return 2 * n; }
int answer(void) { return private_twice(21); }
int main(void) { return printf("%d", answer()) < 0; }
"""


@cache
def compiled(*flags):
    with TemporaryDirectory() as folder:
        output_of("gcc", "-g3", *flags, "-xc", "-", "-o", f"{folder}/made", stdin=SOURCE)
        return Path(folder, "made").read_bytes()


def library():
    return compiled("-shared", "-fPIC")
