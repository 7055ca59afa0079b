"""Typed values, with no I/O."""
