"""The app step in the terms of `scripts/place_files.py`."""

import posixpath

from builder.model.layout import CONDA_PREFIX, GID, MAIN_PREFIX, UID
from builder.model.plan import App, AppFile, CopiedFolder
from builder.stages.plan.scripts.place_files import Copy, Node

USERS_FOLDER = Node("folder", 0o755, UID, GID)
PREFIXES = (CONDA_PREFIX, MAIN_PREFIX)


def sources(step: App) -> dict[str, AppFile]:
    """The regular files, by the `source` of their nodes."""
    numbered = enumerate(step.copies, 1)
    return {f"{number}/{file.path}": file for number, copy in numbered for file in copy.files if file.sha256}


def copies(step: App) -> list[Copy]:
    return [_copy(number, copy) for number, copy in enumerate(step.copies, 1)]


def _copy(number: int, copy: CopiedFolder) -> Copy:
    mode = copy.mode
    # Whoever may read a folder may also enter it.
    folder = USERS_FOLDER if mode is None else USERS_FOLDER._replace(mode=mode | (mode & 0o444) >> 2)

    def node(file: AppFile) -> Node:
        if file.link is not None:
            return Node("link", 0o777, UID, GID, file.link)
        if not file.sha256:
            return folder
        own = 0o755 if file.executable else 0o644
        return Node("file", own if mode is None else mode, UID, GID, source=f"{number}/{file.path}")

    top, nodes = copy.folder, {file.path: node(file) for file in copy.files}
    if mode is not None and copy.is_folder and top != "/":
        # The mode applies to the copied folder too, so that is placed as one of its parent's files.
        top, name = posixpath.split(top)
        nodes = {name: folder} | {f"{name}/{path}": each for path, each in nodes.items()}
    return Copy(top, nodes, copy.own_name, copy.written_at)
