"""What a spec's `leave-out` can name."""

from enum import StrEnum


class LeftOut(StrEnum):
    CONDA = "conda"
    RAY_JAVA = "ray-java"
    DEBUG_SYMBOLS = "debug-symbols"
