"""The smallest program, to find out whether something can run a platform's programs."""

import struct

from builder.adapters.archive import Entry, Inline
from builder.model.platform import Platform


def exit_program(platform: Platform) -> Entry:
    """`/exit`, a static ELF program that only calls exit(0)."""
    machine, code = {
        Platform.AMD64: (62, bytes.fromhex("b83c000000 31ff 0f05")),  # mov eax, 60; xor edi, edi; syscall
        Platform.ARM64: (183, bytes.fromhex("000080d2 a80b8052 010000d4")),  # mov x0, 0; mov w8, 93; svc 0
    }[platform]
    base, size = 0x400000, 120 + len(code)
    header = struct.pack(
        "<16sHHIQQQI6H", b"\x7fELF\2\1\1", 2, machine, 1, base + 120, 64, 0, 0, 64, 56, 1, 0, 0, 0
    )
    segment = struct.pack("<IIQQQQQQ", 1, 5, 0, base, base, size, size, 0x1000)
    return Entry("exit", Inline(header + segment + code), 0o755)
