"""Released names, which stay importable here."""

from builder.stages.cache import CacheInfo, CachePart, PruneReport

__all__ = ["CacheInfo", "CachePart", "PruneReport"]
