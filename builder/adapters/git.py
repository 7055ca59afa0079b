"""Packs a git commit into an sdist whose bytes depend only on that commit."""

import os
import shutil
import struct
import tarfile
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from io import BytesIO
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urlsplit

from builder.adapters import http
from builder.adapters.credentials import login_for, variable_for
from builder.adapters.process import Finished, run
from builder.errors import InputError, Origin, SurroundingsError
from builder.model.layout import EPOCH
from builder.model.sources import without_login

_REPRODUCIBLE_CONFIG = {
    "core.autocrlf": "false",
    "core.eol": "lf",
    "core.symlinks": "true",
    "core.attributesFile": os.devnull,
    "core.hooksPath": os.devnull,
}
_HELPER = '!f() { printf "username=%s\\npassword=%s\\n" "$IMAGEBUILD_USER" "$IMAGEBUILD_PASSWORD"; }; f'


def check_out(url: str, ref: str, folder: Path, origin: Origin) -> str | None:
    """Check out `ref` and return its commit, or None. Tags are cloned too, as versions often use them."""
    if not shutil.which("git"):
        raise SurroundingsError("a git requirement needs git, which is not installed", "Install it.", origin)
    env = environment(url)

    def git(*arguments: str | Path) -> Finished:
        return run(["git", "-C", folder, *arguments], env=env)

    def expect(done: Finished) -> None:
        if done.code:
            remedy = f"Check the address, and the login in git's own settings, .netrc or {variable_for(url)}."
            raise SurroundingsError(f"git cannot read {http.shown_url(url)}:\n{done.tail(4)}", remedy, origin)

    def commit_of(name: str) -> str:
        done = git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
        return done.stdout.strip()

    expect(git("clone", "--quiet", "--no-checkout", "--", without_login(url) if _is_http(url) else url, "."))
    commit = commit_of(f"refs/remotes/origin/{ref or 'HEAD'}") or commit_of(ref or "HEAD")
    # A pull request's head is on no branch.
    if not commit and ref and not git("fetch", "--quiet", "--", "origin", ref).code:
        commit = commit_of("FETCH_HEAD")
    if commit:
        expect(git("checkout", "--quiet", "--detach", commit))
        expect(git("submodule", "update", "--quiet", "--init", "--recursive"))
    return commit or None


def write_sdist(
    checkout: Path, subdirectory: str, name: str, version: str, path: Path, origin: Origin
) -> None:
    """Write the sdist, with the version in PKG-INFO because the archive has no git history."""
    root, top = (checkout / subdirectory).resolve(), f"{name.replace('-', '_')}-{version}"
    if not (root.is_dir() and root.is_relative_to(checkout.resolve())):
        raise InputError(f"the repository has no folder {subdirectory}", "Correct subdirectory.", origin)
    with tempfile.TemporaryFile(dir=path.parent) as plain, path.open("wb") as packed:
        with tarfile.open(fileobj=plain, mode="w", format=tarfile.PAX_FORMAT, encoding="utf-8") as tar:
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode()
            tar.addfile(_member(f"{top}/PKG-INFO", len(metadata)), BytesIO(metadata))
            for file in work_tree(root):
                if file != root / "PKG-INFO":
                    _add(tar, file, f"{top}/{file.relative_to(root).as_posix()}", root, checkout.resolve())
        plain.seek(0)
        _store_as_gzip(plain, packed)


def _add(tar: tarfile.TarFile, file: Path, name: str, root: Path, checkout: Path) -> None:
    target = Path(os.path.realpath(file))
    in_work_tree = target.is_relative_to(checkout) and ".git" not in target.relative_to(checkout).parts
    if file.is_symlink() and target.is_relative_to(root):
        link = _member(name, 0)
        link.type, link.linkname = tarfile.SYMTYPE, os.readlink(file)
        tar.addfile(link)
    # Follow a link that leaves the subdirectory, such as to a shared licence, but not the repository.
    elif in_work_tree and target.is_file():
        with target.open("rb") as content:
            tar.addfile(_member(name, target.stat().st_size, bool(target.stat().st_mode & 0o100)), content)


def work_tree(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir(), key=lambda path: os.fsencode(path.name)):
        if path.name != ".git":
            yield from work_tree(path) if path.is_dir() and not path.is_symlink() else [path]


def _member(name: str, size: int, executable: bool = False) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.size, member.mtime, member.mode = size, EPOCH, 0o755 if executable else 0o644
    return member


def _store_as_gzip(plain: BinaryIO, packed: BinaryIO) -> None:
    """Write gzip without compressing. The lock has the hash, and zlib's output varies by version."""
    packed.write(b"\x1f\x8b\x08\0\0\0\0\0\0\xff")
    crc = 0
    while block := plain.read(0xFFFF):
        crc = zlib.crc32(block, crc)
        packed.write(struct.pack("<BHH", 0, len(block), len(block) ^ 0xFFFF) + block)
    packed.write(struct.pack("<BHHII", 1, 0, 0xFFFF, crc, plain.tell() & 0xFFFFFFFF))


def _is_http(url: str) -> bool:
    return url.startswith("http")


def environment(url: str, settings: Mapping[str, str] | None = None) -> dict[str, str]:
    """Keep the user's environment for ssh keys and helpers, except variables that select a repository."""
    repository_variables = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    env = {name: value for name, value in os.environ.items() if name not in repository_variables}
    env |= http.proxy_variables()
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1", "GIT_SSL_CAINFO": http.ca_bundle()}
    config = {**_REPRODUCIBLE_CONFIG, **(settings or {})}
    if _is_http(url) and (login := login_for(url)):
        host = urlsplit(without_login(url))
        config[f"credential.{host.scheme}://{host.netloc}.helper"] = _HELPER
        env |= {"IMAGEBUILD_USER": login.user, "IMAGEBUILD_PASSWORD": login.password or ""}
    for index, (key, value) in enumerate(config.items(), int(env.get("GIT_CONFIG_COUNT") or 0)):
        env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        env["GIT_CONFIG_COUNT"] = str(index + 1)
    return env
