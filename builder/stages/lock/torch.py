"""Which build of torch `[torch]` means."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from builder.adapters.index import IndexFile
from builder.stages.lock.demands import Demand


@dataclass(frozen=True)
class TorchBuild:
    limits: Sequence[Demand] = ()
    files: Sequence[IndexFile] = ()
    sources: Mapping[str, str] = field(default_factory=dict)
