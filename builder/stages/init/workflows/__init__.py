"""The GitHub workflows that keep a project's images fresh and published."""

import json
import re
from importlib.metadata import distribution
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from builder.adapters.files import read_text, write_file
from builder.errors import InputError, Origin
from builder.progress import log
from builder.project import Project

NAMES = ("refresh-locks.yml", "publish.yml")


def write_workflows(project: Project) -> list[Path]:
    """Write both workflows, or neither if one already exists with different contents."""
    requirement, folder = _own_requirement(), project.root / ".github" / "workflows"
    texts = {folder / name: workflow_text(name, requirement) for name in NAMES}
    for path, text in texts.items():
        if path.exists() and read_text(path) != text:
            remedy = "Move it away, run this again, and carry your edits over."
            raise InputError("this workflow exists already, with other contents", remedy, Origin(path))
    for path, text in texts.items():
        write_file(path, text)
    if not requirement:
        log.info("Set the repository's variable IMAGEBUILD_REQUIREMENT to what pip installs imagebuild from.")
    return list(texts)


def workflow_text(name: str, requirement: str | None) -> str:
    """Render a workflow. It installs imagebuild from `requirement` unless a repository variable is set."""
    # GitHub's expressions also use double braces, so Jinja gets other delimiters.
    templates = Environment(
        loader=PackageLoader(__name__, "."),
        variable_start_string="<{",
        variable_end_string="}>",
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=StrictUndefined,
    )
    return templates.get_template(f"{name}.j2").render(fallback=f" || '{requirement}'" if requirement else "")


def _own_requirement() -> str | None:
    """The git URL and commit of this installation. A bare name could install someone else's package."""
    origin = json.loads(distribution("imagebuild").read_text("direct_url.json") or "{}")
    text = f"git+{origin.get('url')}@{origin.get('vcs_info', {}).get('commit_id')}"
    # Reject a URL with credentials, or with characters that are syntax in YAML or a GitHub expression.
    return text if re.fullmatch(r"git\+https://[\w.:/~-]+@[0-9a-f]{40,64}", text) else None
