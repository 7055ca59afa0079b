"""What a push stores beside the image."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from builder.errors import InputError
from builder.model.reference import Reference
from builder.model.sbom import SbomFormat


@dataclass(frozen=True)
class PushOptions:
    sources: bool = False
    """Store every locked file."""
    sources_to: str | None = None
    """A repository for the locked files, if not the image's own. It implies `sources`."""
    attest: bool = False
    """Attach the SBOM, the provenance and the report of `verify`."""
    reports: Sequence[Path] = ()
    """Files that `verify --json` wrote. Without any, the last run's report is attached."""
    sbom_format: SbomFormat = SbomFormat.CYCLONEDX
    sign: bool = False
    """Have cosign sign the digest, and whatever `attest` attaches."""
    key: str | None = None
    """cosign's key: a file, or the address of one in a KMS. Without it, the CI job's identity signs."""
    transparency_log: bool = False
    """Publish what a key signs in Sigstore's log. What an identity signs is always published."""

    def __post_init__(self) -> None:
        for option, is_given, needed, has_it in (
            ("--report", self.reports, "--attest", self.attest),
            ("--sbom-format", self.sbom_format != SbomFormat.CYCLONEDX, "--attest", self.attest),
            ("--key", self.key, "--sign", self.sign),
            ("--transparency-log", self.transparency_log, "--sign", self.sign),
        ):
            if is_given and not has_it:
                raise InputError(
                    f"{option} has no effect without {needed}", f"Add {needed}, or leave it out."
                )
        if self.sources_to is not None and (named := Reference.parse_destination(self.sources_to)).tag:
            raise InputError("--sources-to takes a repository, and no tag", f"Write {named.name}")

    @property
    def stores_sources(self) -> bool:
        return self.sources or bool(self.sources_to)

    @property
    def needs_lock(self) -> bool:
        return self.attest or self.stores_sources
