"""What git says about a folder in the user's own checkout."""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from builder.adapters.process import run

# An address as a URL or as scp writes it. The groups leave out the login and the query, which may be tokens.
_REMOTE = re.compile(
    r"(?:(?P<scheme>https?|ssh|git)://)?(?:.*@)?(?P<place>[\w.-]+(?(scheme)[:/]|:(?!//))[^?#]*).*"
)


@dataclass(frozen=True)
class Revision:
    commit: str
    has_changes: bool
    remote: str | None
    """The URL of `origin`, without its login."""


def current_revision(folder: Path) -> Revision | None:
    if not (commit := _git(folder, "rev-parse", "--verify", "HEAD").strip()):
        return None
    changes = _git(
        folder,
        "--no-optional-locks",
        "status",
        "--porcelain",
        "--untracked-files=normal",
        "--",
        ":/",
        ":!build",
    )
    return Revision(
        commit, bool(changes), _without_login(_git(folder, "config", "remote.origin.url").strip())
    )


def _without_login(address: str) -> str | None:
    if not (found := _REMOTE.fullmatch(address)):
        return None
    scheme, place = found["scheme"], found["place"]
    return f"{scheme}://{place}" if scheme else f"ssh://{place.replace(':', '/', 1)}"


def tagged_version(folder: Path, name: str) -> str | None:
    """The version in the nearest tag. In a repository of several packages, this one's tags come first."""
    own = name.replace("-", "[-_.]")
    for pattern in (f"{own}[-/@][v0-9]*", "*[0-9]*"):
        tag = _git(folder, "describe", "--tags", "--abbrev=0", f"--match={pattern}").strip()
        if found := re.search(r"(?:^|[-/@_])[vV]?(\d[^/@]*)$", tag):
            with suppress(InvalidVersion):
                return str(Version(found[1]))
    return None


def git_ignored(folder: Path) -> set[str]:
    """The untracked files and folders that a .gitignore names. One user's own settings do not count."""
    arguments = ["--others", "--ignored", "--directory", "--exclude-per-directory=.gitignore"]
    return {path.rstrip("/") for path in _git(folder, "ls-files", "-z", *arguments).split("\0") if path}


def _git(folder: Path, *arguments: str) -> str:
    """git's output, or nothing if the folder is in no repository."""
    if not shutil.which("git"):
        return ""
    # In a git hook, these name the repository that runs the hook.
    env = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")}
    done = run(["git", "-C", folder, *arguments], env=env)
    return "" if done.code else done.stdout
