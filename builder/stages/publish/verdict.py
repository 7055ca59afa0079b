"""What `verify` found in the images of a push, as one answer that a policy can ask for."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from builder.adapters.cache import Cache
from builder.errors import Origin, RefusedError
from builder.model.checks import ImageReport, Status
from builder.model.oci_documents import Member
from builder.model.wording import listed
from builder.progress import log
from builder.project.verify_reports import last_reports, read_reports


def find_reports(
    cache: Cache, name: str, top: str, members: Sequence[Member], files: Sequence[Path]
) -> list[ImageReport]:
    """The reports on each member, which name its own digest or that of the index `top`."""
    wanted = {(each.config.name, digest) for each in members for digest in (each.manifest.digest, top)}
    found = [] if files else [each for key in sorted(wanted) for each in last_reports(cache, key[1], key[0])]
    for file in files:
        reports = read_reports(file)
        if not (fitting := [each for each in reports if (each.platform, each.digest) in wanted]):
            raise _about_another(file, reports, name, members)
        found += fitting
    for member in members:
        if not any(report.platform == member.config.name for report in found):
            image = f"{name} ({member.config.name}) as {member.manifest.digest}"
            cause = f"no --report is about {image}" if files else f"verify has not run here on {image}"
            remedy = (
                f"Run imagebuild verify {name} --platform {member.config.name}, "
                "or give --report the output of verify --json from where it ran."
            )
            raise RefusedError(cause, remedy)
    return found


def warn_of_faults(name: str, reports: Sequence[ImageReport]) -> None:
    for fault in _faults(name, reports):
        log.warning("the attached report says that %s did not pass verify: %s", name, fault)


def verdict(name: str, reports: Sequence[ImageReport]) -> dict[str, Any]:
    # The other two fields are places on the machine that ran the checks.
    images = [{k: v for k, v in asdict(each).items() if k not in ("logs", "reference")} for each in reports]
    return {"passed": not _faults(name, reports), "images": images}


def _faults(name: str, reports: Sequence[ImageReport]) -> list[str]:
    faults = []
    for platform in sorted({report.platform for report in reports}):
        own = [report for report in reports if report.platform == platform]
        if failed := {check.id for each in own for check in each.checks if check.status is Status.FAILED}:
            faults.append(f"{listed(sorted(failed))} failed on {platform}")
        elif not any(each.complete for each in own):
            faults.append(f"--check chose only some checks on {platform}")
        elif not any(each.complete and each.name == name for each in own):
            faults.append(f"it ran without NAME on {platform}, and so without the spec's own checks")
    return faults


def _about_another(
    file: Path, reports: Sequence[ImageReport], name: str, members: Sequence[Member]
) -> RefusedError:
    report = next((each for each in reports if each.name == name), reports[0])
    pushed = listed([f"{each.manifest.digest} ({each.config.name})" for each in members])
    if report.digest:
        cause = f"this report is about {report.digest!r:.80} ({report.platform!r:.20}),\nand not {pushed}"
    else:
        cause = f"this report does not say which digest it is about, so it may not be {pushed}"
    remedy = f"Run imagebuild verify {name} --json on this build, or with --image REPO@DIGEST."
    return RefusedError(cause, remedy, Origin(file))
