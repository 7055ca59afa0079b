"""Released names, which stay importable here."""

from builder.stages.init.importers.translate import ImportReport

__all__ = ["ImportReport"]
