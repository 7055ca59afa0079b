"""`bundle export`."""

import io
import json
import os
import stat
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from builder.adapters.files import file_sha256, replacing
from builder.adapters.sources.direct import local_path
from builder.adapters.sources.fetcher import Fetcher
from builder.errors import InputError, Origin, shown
from builder.model.definition import Located
from builder.model.sources import Direct, direct_requirements
from builder.model.target import Target
from builder.progress import log, track
from builder.project import Project
from builder.project.targets import current_target
from builder.stages.bundle import format
from builder.stages.bundle.format import BundledImage, BundleReport, Manifest, Member, stays_inside
from builder.stages.plan.copied_packages import code_files
from builder.stages.plan.local_sources import source_files
from builder.stages.plan.user_files import read_copies


def export_bundle(project: Project, targets: Sequence[Target], file: Path) -> BundleReport:
    _refuse_other_file(file)
    targets = _with_leaders(project, targets)
    for name in sorted({target.name for target in targets if not target.definition.spec.is_hermetic}):
        message = "%s is not hermetic: the bundle lacks whatever its [[run]] with network = true downloads"
        log.warning(message, name)
    members, left_out = _project_members(project, targets)
    own, store = len(members), project.cache.files
    with project.cache.in_use():
        for target in targets:
            # A damaged file can be downloaded again here, but not at the offline site.
            for locked in target.lock.files():
                store.verify(locked.sha256)
            Fetcher.of(project.settings, target.definition, target.lock).fetch(target.lock.files())
        for sha256, size in sorted({(f.sha256, f.size) for target in targets for f in target.lock.files()}):
            members[Member(name=format.FILES + sha256, size=size, sha256=sha256)] = store.path(sha256)
        pairs = sorted({(target.name, target.platform) for target in targets})
        images = [BundledImage(name=name, platform=platform) for name, platform in pairs]
        _write(file, Manifest(format=format.FORMAT, images=images, members=list(members)), members)
    return BundleReport(
        file, file.stat().st_size, file_sha256(file), images, len(members) - own, own, left_out
    )


def _with_leaders(project: Project, targets: Sequence[Target]) -> list[Target]:
    """Add each image that a target is `same-as`. Without it, the target's spec cannot be loaded."""
    found = {(target.name, target.platform): target for target in targets}
    for target in targets:
        if (leader := target.definition.leader) and (leader.definition.name, target.platform) not in found:
            found[leader.definition.name, target.platform] = current_target(
                project, leader.definition, target.platform
            )
    return list(found.values())


def _refuse_other_file(file: Path) -> None:
    """Refuse to overwrite anything but a bundle, so that swapped arguments cannot destroy a spec."""
    if file.is_file() and file.stat().st_size:
        with file.open("rb") as existing:
            if existing.read(len(format.MANIFEST)) == format.MANIFEST.encode():
                return
    elif file.is_file() or not file.exists():
        return
    raise InputError("this exists, and is no bundle", "Name a new file, such as images.tar.", Origin(file))


def _write(file: Path, manifest: Manifest, members: dict[Member, Path]) -> None:
    text = json.dumps(manifest.model_dump(mode="json", exclude_defaults=True), indent=1).encode()
    with (
        track(f"Write {shown(file)}", sum(member.size for member in members)) as progress,
        replacing(file) as output,
        tarfile.TarFile(fileobj=output, mode="w", format=tarfile.PAX_FORMAT, copybufsize=1 << 20) as tar,
    ):
        tar.addfile(Member(name=format.MANIFEST, size=len(text)).header(), io.BytesIO(text))
        for member, source in members.items():
            with source.open("rb") if member.sha256 else io.BytesIO() as content:
                tar.addfile(member.header(), content)
            progress.advance(member.size)


def _project_members(project: Project, targets: Sequence[Target]) -> tuple[dict[Member, Path], list[Path]]:
    root, real_root = Path(os.path.abspath(project.root)), project.root.resolve()
    found: dict[str, tuple[Path, str]] = {}
    left_out = set()
    for path, link in (each for target in targets for each in _needed(project, target)):
        path = Path(os.path.abspath(path))
        name = Path(os.path.relpath(path, root if path.is_relative_to(root) else real_root)).as_posix()
        if stays_inside(name, link):
            found[name] = path, link or found.get(name, (path, ""))[1]
        elif name != ".":
            left_out.add(path)
    links = {Path(name) for name, (_, link) in found.items() if link}
    members = {
        _member(format.PROJECT + name, *found[name]): found[name][0]
        for name in sorted(found)
        if links.isdisjoint(Path(name).parents)
    }
    tops = sorted(path for path in left_out if left_out.isdisjoint(path.parents))
    for path in tops:
        message = "%s is not in the bundle, since it lies or points outside the project; bring it along"
        log.warning(message, shown(path))
    return members, tops


def _needed(project: Project, target: Target) -> Iterator[tuple[Path, str]]:
    """Yield (path, link target) for each project file that a build reads. Only [[copy]] keeps links."""
    definition, spec = target.definition, target.definition.spec
    lock = project.lock_path(target.name, target.platform)
    paths = [definition.path, *definition.parents, *filter(Path.is_file, lock.parent.glob("[!.]*"))]
    paths += filter(Path.is_file, [project.root / ".dockerignore"])
    for env in definition.envs.values():
        paths += env.files
        for package in env.folders:
            is_built = target.lock.builds_local_packages
            paths += source_files(package, target).values() if is_built else code_files(package, target)
    keys = [
        Direct.at("", Located(source.key, definition.origin("sources", "apt", index, "key")), target.platform)
        for index, source in enumerate(spec.sources.apt)
    ]
    named = [*direct_requirements(definition, target.platform), *keys]
    paths += [local_path(each) for each in named if each.kind == "file"]
    for index, relative in enumerate(spec.runtime.ca_certificates):
        paths.append(definition.locate(relative, "runtime", "ca-certificates", index))
    sources = [definition.locate(copy.from_, "copy", index, "from") for index, copy in enumerate(spec.copy_)]
    for source, copy in zip(sources, read_copies(target), strict=False):
        paths += filter(Path.exists, [source, source / ".dockerignore"])
        if source.is_dir():
            yield from ((source / file.path, file.link or "") for file in copy.files)
    yield from ((path, "") for path in paths)


def _member(name: str, path: Path, link: str) -> Member:
    if link or path.is_dir():
        return Member(name=name, kind="link" if link else "folder", link=link)
    status = path.stat()
    kind: format.Kind = "program" if status.st_mode & stat.S_IXUSR else "file"
    return Member(name=name, kind=kind, size=status.st_size, sha256=file_sha256(path))
