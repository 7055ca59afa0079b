"""Released names, which stay importable here."""

from builder.stages.init.importers.draft import Remark

__all__ = ["Remark"]
