"""The app step in the terms of `scripts/place_files.py`."""

from builder.model.layout import CONDA_PREFIX, GID, MAIN_PREFIX, UID
from builder.model.plan import App, AppFile
from builder.stages.plan.scripts.place_files import Copy, Node

USERS_FOLDER = Node("folder", 0o755, UID, GID)
PREFIXES = (CONDA_PREFIX, MAIN_PREFIX)


def sources(step: App) -> dict[str, AppFile]:
    """The regular files, by the `source` of their nodes."""
    numbered = enumerate(step.copies, 1)
    return {f"{number}/{file.path}": file for number, copy in numbered for file in copy.files if file.sha256}


def copies(step: App) -> list[Copy]:
    def node(number: int, file: AppFile) -> Node:
        if file.link is not None:
            return Node("link", 0o777, UID, GID, file.link)
        if not file.sha256:
            return USERS_FOLDER
        return Node("file", 0o755 if file.executable else 0o644, UID, GID, source=f"{number}/{file.path}")

    return [
        Copy(copy.folder, {f.path: node(number, f) for f in copy.files}, copy.own_name, copy.written_at)
        for number, copy in enumerate(step.copies, 1)
    ]
