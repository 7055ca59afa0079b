"""Checks out one commit of a repository, with its submodules and LFS files."""

import os
import posixpath
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from builder.adapters.archive import Slice
from builder.adapters.git import environment, work_tree
from builder.adapters.members import Member, link_member
from builder.adapters.process import Finished, run
from builder.adapters.sources.download_errors import without_addresses
from builder.errors import InputError, RefusedError, SurroundingsError
from builder.model.sources import without_login

_SECONDS = 6 * 3600
_MAX_NESTING = 16
_POINTER = re.compile(rb"version \S+\n(ext-.*\n)*oid sha256:[0-9a-f]{64}\nsize \d+\n")
_LOGIN = "Check the address, and the login in git's own settings, .netrc or IMAGEBUILD_LOGIN_<HOST>."
# A checkout leaves pointers, whatever the user has set up. `git lfs pull` then replaces them.
_NO_LFS = {f"filter.lfs.{key}": "" for key in ("clean", "smudge", "process")} | {
    "filter.lfs.required": "false"
}
_LFS = {"filter.lfs.clean": "git-lfs clean -- %f", "filter.lfs.process": "git-lfs filter-process"}


@dataclass(frozen=True)
class Clone:
    address: str
    """As the spec or .gitmodules gives it."""
    folder: Path
    mirrored: Callable[[str], str]
    lfs_store: Path
    """It outlives the run, so that a cut LFS download resumes."""
    parents: tuple[str, ...] = ()
    """The addresses of the repositories that it is a submodule of."""

    def look_up(self, rev: str) -> tuple[str, bool] | None:
        """The commit of a tag or a branch, and whether it is a tag. This clones nothing."""
        names = [f"refs/tags/{rev}", f"refs/heads/{rev}", rev] if rev else ["HEAD"]
        self._expect("init", "--quiet", "--template=")
        listed = self._expect("ls-remote", "--", "origin", *names, *(f"{name}^{{}}" for name in names))
        commits = {name: commit for commit, name in map(str.split, listed.splitlines())}
        for name in (name for name in names if name in commits):
            return commits.get(f"{name}^{{}}", commits[name]), name.startswith("refs/tags/")
        return None

    def check_out(self, commit: str) -> str | None:
        """Check out a commit, which may be abbreviated. Returns it in full, or None if there is none."""
        hashes = "sha256" if len(commit) == 64 else "sha1"
        shutil.rmtree(self.folder / ".git", ignore_errors=True)
        self._expect("init", "--quiet", "--template=", f"--object-format={hashes}")
        # Not every server gives a commit by its hash, and none does by an abbreviated one.
        if self._git("fetch", "--quiet", "--depth=1", "--no-tags", "--", "origin", commit).code:
            self._expect("fetch", "--quiet", "--no-tags", "--", "origin", "+refs/*:refs/remotes/origin/*")
        if not (full := self._git("rev-parse", "--verify", "--quiet", f"{commit}^{{commit}}").stdout.strip()):
            return None
        self._expect("checkout", "--quiet", "--no-recurse-submodules", "--detach", full)
        self._pull_lfs()
        for path, pinned, address in self._submodules():
            # Where a disk ignores case, a link can stand in the place of a submodule's folder.
            is_linked = (self.folder / path).resolve() != self.folder.resolve() / path
            if is_linked or len(self.parents) >= _MAX_NESTING:
                raise InputError(
                    f"its submodule {path} is nested too deeply, or is a link", "Choose another rev."
                )
            parents = (*self.parents, self.address)
            if not Clone(address, self.folder / path, self.mirrored, self.lfs_store, parents).check_out(
                pinned
            ):
                cause = f"its submodule {path} no longer has the commit {pinned}"
                raise RefusedError(cause, "Choose another rev, or have the commit restored.")
        return full

    def members(self) -> Iterator[Member]:
        for file in work_tree(self.folder):
            path = file.relative_to(self.folder).as_posix()
            if file.is_symlink():
                yield link_member(path, os.readlink(file))
            else:
                yield Member(path, Slice.whole(file), bool(file.stat().st_mode & 0o100))

    def _submodules(self) -> Iterator[tuple[str, str, str]]:
        """Each submodule's path, commit and address. They are cloned one by one, each with its own login."""
        listed = self._git("config", "--blob=HEAD:.gitmodules", "--no-includes", "--null", "--list").stdout
        settings = dict(entry.partition("\n")[::2] for entry in listed.split("\0"))
        names = {path: key.removesuffix(".path") for key, path in settings.items() if key.endswith(".path")}
        links = re.findall(r"(?:^|\0)160000 (\w+) 0\t([^\0]+)", self._expect("ls-files", "--stage", "-z"))
        for commit, path in links:
            name = names.get(path)
            # git leaves these two kinds empty as well.
            if (address := settings.get(f"{name}.url")) and settings.get(f"{name}.update") != "none":
                yield path, commit, _joined(self.address, address)

    def _pull_lfs(self) -> None:
        tracked = self._expect("ls-files", "-z", "--", ":(attr:filter=lfs)").split("\0")
        if not (pointers := [path for path in tracked if _is_pointer(self.folder / path)]):
            return
        if not shutil.which("git-lfs"):
            raise SurroundingsError(f"{pointers[0]} needs git-lfs, which is not installed", "Install it.")
        # git-lfs insists on writing its hooks, so give it a folder that no other command looks in.
        settings = {"core.hooksPath": str(self.folder / ".git/lfs-hooks")}
        # A repository on this machine would inherit the setting, and look for its own files there.
        if not self.mirrored(self.address).startswith(("file://", "/")):
            settings["lfs.storage"] = str(self.lfs_store)
        done = self._git("lfs", "pull", "--include=", "--exclude=", "origin", settings=_LFS | settings)
        if left := next((path for path in pointers if _is_pointer(self.folder / path)), None):
            remedy = (
                "Check that the server or its mirror has the LFS files, and that the login may read them."
            )
            raise SurroundingsError(f"git-lfs cannot get {left}:\n{done.tail(4)}", remedy)

    def _expect(self, *arguments: str) -> str:
        if (done := self._git(*arguments)).code:
            what = f"its submodule {self.folder.name}" if self.parents else "the repository"
            raise SurroundingsError(f"git cannot read {what}:\n{done.tail(4)}", _LOGIN)
        return done.stdout

    def _git(self, *arguments: str, settings: dict[str, str] = _NO_LFS) -> Finished:
        if not shutil.which("git"):
            raise SurroundingsError("it needs git, which is not installed", "Install it.")
        url = self.mirrored(self.address)
        # The address may hold a token, so it stays off the command line.
        remote = {"remote.origin.url": without_login(url) if url.startswith("http") else url}
        env = environment(url, settings | remote | {"fetch.recurseSubmodules": "false"})
        if url == self.address and not all(parent.startswith("file://") for parent in self.parents):
            # Another party wrote this address, so it may not name a repository on this machine.
            env["GIT_PROTOCOL_FROM_USER"] = "0"
        done = run(["git", "-C", self.folder, *arguments], env=env, timeout=_SECONDS)
        return replace(done, stderr=without_addresses(done.stderr, [url]))


def _joined(parent: str, address: str) -> str:
    """A submodule's address, which may be relative to that of its repository."""
    if not address.startswith(("./", "../")):
        return address
    host = found[0] if (found := re.match(r"\w+://[^/]*|[^/:]+:", parent)) else ""
    return host + posixpath.normpath(posixpath.join(parent.removeprefix(host), address))


def _is_pointer(path: Path) -> bool:
    is_small = path.is_file() and not path.is_symlink() and path.stat().st_size < 1024
    return is_small and bool(_POINTER.fullmatch(path.read_bytes().replace(b"\r\n", b"\n")))
