"""Requirements that name their own file or repository. Each becomes one file in the cache."""

import re
import tomllib
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from builder.adapters import git, http
from builder.adapters.checkout import tagged_version
from builder.adapters.credentials import expanded
from builder.adapters.download import download_unknown
from builder.adapters.sources.direct import adopt, adopt_copy, local_path, local_sha256
from builder.errors import InputError, RefusedError
from builder.model.lock import PipPackage
from builder.model.sources import Direct, ray_wheel
from builder.progress import log, track
from builder.stages.lock.job import LockJob
from builder.stages.lock.pip.releases import Releases
from builder.stages.lock.pip.resolvers import run_uv
from builder.stages.lock.pip.sdists import folder_metadata, read_metadata

_SDIST_SUFFIX = re.compile(r"\.(tar\.gz|tgz|zip)$")


def direct_pin(
    job: LockJob, releases: Releases, direct: Direct, old: Sequence[PipPackage], shared: Sequence[PipPackage]
) -> PipPackage:
    """Pin a direct reference. An old pin of that address is kept, so a branch moves only on upgrade.

    The pins in `shared` are those of the main env or of `same-as`, and move only with that.
    """
    sha256 = local_sha256(direct) if direct.kind == "file" else None
    for pin in (*shared, *old):
        same = (pin.name, pin.source, pin.sha256) == (direct.name, direct.source, sha256 or pin.sha256)
        if same and (job.keeps(pin) or (pin in shared and pin.sha256 not in job.gone)):
            job.fetch(pin)
            break
    else:
        pin = job.once(("direct", direct.name, direct.source, sha256), lambda: _pin(job, direct))
    if releases.rank(pin.file) is None:
        cause = f"{pin.file} is not for Python {releases.python} on {job.platform}"
        remedy = "Name a file that is, or give each one a marker."
        if direct == ray_wheel(job.definition, job.platform):
            tag = "cp{}{}".format(*Version(releases.python).release)
            remedy = f"Name the wheel for {tag}, with {{machine}} in place of x86_64 or aarch64."
        raise InputError(cause, remedy, direct.origin)
    return pin


def _pin(job: LockJob, direct: Direct) -> PipPackage:
    if direct.kind == "git":
        return _of_repository(job, direct)
    filename = unquote(urlsplit(direct.address).path).rpartition("/")[2]
    suffix = _SDIST_SUFFIX.search(filename)
    version = None if suffix else _version_of_wheel(direct, filename)
    sha256, size = (
        adopt_copy(job.project.cache, local_path(direct)) if direct.kind == "file" else _download(job, direct)
    )
    if direct.sha256 not in ("", sha256):
        cause = f"{filename} has the SHA-256 {sha256}, and its address says {direct.sha256}"
        raise RefusedError(cause, "Find out why the file changed before you trust it.", direct.origin)
    if not suffix and not zipfile.is_zipfile(job.project.cache.files.path(sha256)):
        remedy = "Check that it is not a login page, a Git LFS pointer or a part of the file."
        raise RefusedError(f"{filename} is not a wheel: it is no zip archive", remedy, direct.origin)
    if suffix:
        ending, stem = suffix[0].replace(".tgz", ".tar.gz"), direct.name.replace("-", "_")
        link = job.folder() / f"source{ending}"
        link.symlink_to(job.project.cache.files.path(sha256))
        if direct.name in job.definition.builds:
            version = _stated(direct, read_metadata(link, filename).version)
        else:
            version = _version_by_uv(job, direct, link.as_uri())
        filename = f"{stem}-{version}{ending}"
    return PipPackage(
        name=direct.name, version=str(version), source=direct.source, file=filename, size=size, sha256=sha256
    )


def _download(job: LockJob, direct: Direct) -> tuple[str, int]:
    url = job.project.settings.mirrored(expanded(direct.address, direct.origin))
    with track(f"Download {direct.name}") as progress:
        if found := download_unknown(job.project.cache, url, f"of {direct.name}", progress):
            return found
        cause = f"there is no file at {http.shown_url(direct.address)}"
        raise InputError(cause, "Correct the address.", direct.origin)


def _of_repository(job: LockJob, direct: Direct) -> PipPackage:
    checkout, archive = job.folder(), job.folder() / "sdist"
    with track(f"Clone {direct.name}"):
        commit = git.check_out(expanded(direct.address, direct.origin), direct.ref, checkout, direct.origin)
    if not commit:
        cause = f"{http.shown_url(direct.address)} has no {direct.ref or 'commit'}"
        raise InputError(cause, "Name a branch, a tag or a commit after the @.", direct.origin)
    fragment = f"#subdirectory={direct.subdirectory}" if direct.subdirectory else ""
    if direct.name in job.definition.builds:
        stated = folder_metadata(checkout / direct.subdirectory).version
        version = _stated(direct, stated, tagged_version(checkout, direct.name))
    else:
        version = _version_by_uv(job, direct, f"git+{checkout.as_uri()}@{commit}{fragment}")
    git.write_sdist(checkout, direct.subdirectory, direct.name, version, archive, direct.origin)
    sha256, size = adopt(job.project.cache, archive)
    filename = f"{direct.name.replace('-', '_')}-{version}.tar.gz"
    return PipPackage(
        name=direct.name,
        version=version,
        source=direct.source,
        file=filename,
        size=size,
        sha256=sha256,
        commit=commit,
    )


def _version_of_wheel(direct: Direct, filename: str) -> str:
    try:
        name, version, _, _ = parse_wheel_filename(filename)
    except InvalidWheelFilename:
        name = None
    if name != direct.name or not re.fullmatch(r"[\w.+!-]+", filename, re.ASCII):
        cause = f"{filename!r} is not the name of a wheel or an sdist of {direct.name}"
        kinds = ".whl" if filename.endswith(".whl") else ".whl, .tar.gz or .zip"
        remedy = f"Name a {kinds} file of {direct.name}, under the name that it was built with."
        raise InputError(cause, remedy, direct.origin)
    return str(version)


def _stated(direct: Direct, *versions: str | None) -> str:
    """The first valid version. A package in `[sdists]` may not run outside the image, so it is not asked."""
    for version in filter(None, versions):
        with suppress(InvalidVersion):
            return str(Version(version))
    log.warning(
        "%s: %s states no version and has no tag, so it counts as version 0", direct.origin, direct.name
    )
    return "0"


def _version_by_uv(job: LockJob, direct: Direct, url: str) -> str:
    """Ask uv for the version of a source tree. Often only its build back end knows it."""
    folder = job.folder()
    (folder / "requirements.in").write_text(f"{direct.name} @ {url}\n")
    done = run_uv(job, ["requirements.in", "--no-deps", "--format=pylock.toml"], folder, {})
    if other := re.search(r"metadata name `([^`]+)` does not match", done.stderr):
        cause = f"this is the source of {other[1]}, not of {direct.name}"
        raise InputError(cause, f'Write "{other[1]} @ " before its address.', direct.origin)
    if done.code:
        cause = f"cannot read the version of {direct.name} from its source:\n{done.tail(16)}"
        remedy = f"Name a wheel of it. If it needs torch or other tools to build, add [sdists.{direct.name}]."
        raise RefusedError(cause, remedy, direct.origin)
    return str(tomllib.loads(done.stdout)["packages"][0]["version"])
