"""Claims about an image, and the OCI artifacts that carry them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from builder.model import oci
from builder.model.oci_documents import Document
from builder.model.sbom import SbomFormat

STATEMENT_TYPE = "application/vnd.in-toto+json"
BUNDLE_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"


@dataclass(frozen=True)
class ClaimType:
    kind: str
    predicate_type: str
    """Its name in an in-toto statement, which is what a signature covers and a policy asks for."""
    media_type: str = STATEMENT_TYPE
    """Its type when it is attached with no signature."""
    file: str = ""


SBOMS = {
    SbomFormat.CYCLONEDX: ClaimType(
        "sbom", "https://cyclonedx.org/bom", "application/vnd.cyclonedx+json", "sbom.cdx.json"
    ),
    SbomFormat.SPDX: ClaimType(
        "sbom", "https://spdx.dev/Document", "application/spdx+json", "sbom.spdx.json"
    ),
}
PROVENANCE = ClaimType("provenance", "https://slsa.dev/provenance/v1", file="provenance.json")
VERIFY = ClaimType(
    "verify", "urn:imagebuild:verify:v1", "application/vnd.imagebuild.verify.v1+json", "verify.json"
)
# What `cosign sign` signs: a statement that names the digest, and claims nothing more.
SIGNATURE = ClaimType("signature", "https://sigstore.dev/cosign/sign/v1")


@dataclass(frozen=True)
class Claim:
    type: ClaimType
    name: str
    """The image's name, and not its repository's, so that the claim stays true in a copy."""
    subject: Document
    predicate: Mapping[str, Any] = field(default_factory=dict)
    platform: str | None = None
    """For a claim about one platform of an index."""

    @property
    def statement(self) -> bytes:
        subject = {"name": self.name, "digest": {"sha256": self.subject.digest.removeprefix("sha256:")}}
        return oci.canonical_json(
            {
                "_type": "https://in-toto.io/Statement/v1",
                "subject": [subject],
                "predicateType": self.type.predicate_type,
                "predicate": self.predicate,
            }
        )


@dataclass(frozen=True)
class Attachment:
    """One file that refers to an image. It holds no time, so attaching it again changes nothing."""

    claim: Claim
    media_type: str
    content: bytes
    file: str
    annotations: Mapping[str, str]

    @classmethod
    def plain(cls, claim: Claim) -> Self:
        kind = claim.type
        if kind.media_type == STATEMENT_TYPE:
            annotations = {"in-toto.io/predicate-type": kind.predicate_type}
            return cls(claim, kind.media_type, claim.statement, kind.file, annotations)
        return cls(claim, kind.media_type, oci.canonical_json(claim.predicate), kind.file, {})

    @classmethod
    def signed(cls, claim: Claim, bundle: bytes) -> Self:
        """A Sigstore bundle, stored as cosign's bundle specification says."""
        annotations = {
            "dev.sigstore.bundle.content": "dsse-envelope",
            "dev.sigstore.bundle.predicateType": claim.type.predicate_type,
        }
        return cls(claim, BUNDLE_TYPE, bundle, f"{claim.type.kind}.sigstore.json", annotations)

    @property
    def manifest(self) -> Document:
        subject, platform = self.claim.subject, self.claim.platform
        title = {"annotations": {"org.opencontainers.image.title": self.file}}
        return Document.parse(
            oci.artifact_manifest(
                self.media_type,
                [oci.descriptor_of(self.content, self.media_type) | title],
                subject=oci.descriptor_of(subject.content, subject.media_type),
                annotations={
                    **self.annotations,
                    **({"dev.imagebuild.platform": platform} if platform else {}),
                },
            )
        )
