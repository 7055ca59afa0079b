"""Released names, which stay importable here."""

from builder.project.listing import Listed

__all__ = ["Listed"]
