"""Released names, which stay importable here."""

from builder.project import Project, Selection

__all__ = ["Project", "Selection"]
