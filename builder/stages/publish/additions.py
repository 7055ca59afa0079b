"""What a push stores beside the image: its locked files, its attestations and its signatures."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from builder.adapters.checkout import current_revision
from builder.adapters.cosign import Cosign
from builder.errors import RefusedError, SurroundingsError
from builder.model.attestations import BUNDLE_TYPE, PROVENANCE, SBOMS, SIGNATURE, VERIFY, Attachment, Claim
from builder.model.building import Attached, PushReport
from builder.model.oci_documents import Document, Member
from builder.model.pushing import PushOptions
from builder.model.target import Target
from builder.progress import track
from builder.project import Project
from builder.stages.publish.destination import Destination
from builder.stages.publish.locked_files import store_locked_files
from builder.stages.publish.provenance import provenance
from builder.stages.publish.referrers import attach
from builder.stages.publish.verdict import find_reports, verdict, warn_of_faults

_LOCK_LABEL = "dev.imagebuild.lock"

Store = Callable[[Destination, PushReport], PushReport]
"""Stores the additions of an image that is in the destination, and adds them to its report."""


@dataclass(frozen=True)
class Additions:
    project: Project
    targets: Sequence[Target]
    options: PushOptions
    sbom: Callable[[Target], str]
    built_elsewhere: bool = False

    def prepare(self, name: str, top: Document, members: Sequence[Member]) -> Store:
        """Make and sign every attachment first, so that nothing is pushed if one of them cannot be had."""
        options = self.options
        cosign = Cosign(options.key, transparency_log=options.transparency_log) if options.sign else None
        images = [(member, self._target_of(member)) for member in members if options.needs_lock]
        claims = list(self._claims(name, top, images)) if options.attest else []
        attachments = list(map(Attachment.plain, claims))
        if cosign:
            subjects = {each.digest: each for each in (*(member.manifest for member in members), top)}
            claims += [Claim(SIGNATURE, name, subject) for subject in subjects.values()]
            with track(f"Sign {name}"):
                attachments += [Attachment.signed(claim, cosign.sign(claim.statement)) for claim in claims]
        return partial(self._store, [target for _, target in images], attachments)

    def _store(
        self,
        targets: list[Target],
        attachments: list[Attachment],
        destination: Destination,
        report: PushReport,
    ) -> PushReport:
        try:
            if self.options.stores_sources:
                repository = self.options.sources_to or destination.reference.name
                # The image's own repository has the layers of its base.
                also_in = [destination.reference.name, *(self.project.settings.sources_from or "").split()]
                report = replace(
                    report, sources=store_locked_files(self.project, targets, repository, also_in)
                )
            if attachments:
                attach(destination, attachments)
        except (SurroundingsError, RefusedError) as error:
            kind = RefusedError if isinstance(error, RefusedError) else SurroundingsError
            cause = f"{error.cause}\nThe image is there, as {report.reference}, but no tag was moved to it."
            raise kind(cause, error.remedy, error.origin) from None
        return replace(report, attached=list(map(_reported, attachments)))

    def _target_of(self, member: Member) -> Target:
        """An SBOM or the locked files of another lock would be worse than none."""
        label = member.config.label(_LOCK_LABEL)
        for target in self.targets:
            if (target.platform, f"sha256:{target.lock.checksum}") == (member.config.name, label):
                return target
        cause = f"the image for {member.config.name} was not built from the lock of {self.targets[0].name}"
        raise RefusedError(cause, "Check out the commit that built it, or leave out --attest and --sources.")

    def _claims(self, name: str, top: Document, images: Sequence[tuple[Member, Target]]) -> Iterator[Claim]:
        """A policy asks about the digest that is deployed, so an index gets the claims of all its images."""
        members = [member for member, _ in images]
        reports = find_reports(self.project.cache, name, top.digest, members, self.options.reports)
        warn_of_faults(name, reports)
        sboms = {target.platform: json.loads(self.sbom(target)) for _, target in images}
        revision = current_revision(self.project.root)
        subjects = [(image[0].manifest, [image]) for image in images]
        for subject, covered in subjects + [(top, list(images))] * bool(top.manifests):
            platforms = [target.platform for _, target in covered]
            for platform in platforms:
                yield Claim(SBOMS[self.options.sbom_format], name, subject, sboms[platform], platform)
            made_from = provenance(covered, revision, built_elsewhere=self.built_elsewhere)
            yield Claim(PROVENANCE, name, subject, made_from)
            yield Claim(VERIFY, name, subject, verdict(name, [r for r in reports if r.platform in platforms]))


def _reported(attachment: Attachment) -> Attached:
    claim, media_type = attachment.claim, attachment.media_type
    digest = attachment.manifest.digest
    return Attached(claim.type.kind, claim.subject.digest, digest, media_type, media_type == BUNDLE_TYPE)
