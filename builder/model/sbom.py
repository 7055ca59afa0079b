"""The formats of a software bill of materials."""

from enum import StrEnum


class SbomFormat(StrEnum):
    CYCLONEDX = "cyclonedx"
    SPDX = "spdx"
