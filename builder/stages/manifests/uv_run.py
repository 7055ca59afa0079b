"""What `uv run` does in an image. The tests hold these rules to the real uv."""

from builder.formats.command_line import CommandLine
from builder.stages.manifests.packages import Contents
from builder.stages.manifests.proxy import Variables

_TRUE = ("1", "true", "t", "yes", "y", "on")


def cure(image: Contents) -> str:
    return f'UV_PROJECT_ENVIRONMENT = "{image.lock.prefix()}" and UV_NO_SYNC = "1"'


def uv_problem(line: CommandLine, variables: Variables, image: Contents) -> str:
    """Why `uv run` would not just run the image's packages. Empty if it would."""

    def is_on(flag: str) -> bool:
        # A value from a Secret or a ConfigMap was set on purpose, so it counts as the right one.
        value = variables.get("UV" + flag[1:].upper().replace("-", "_"), "")
        return line.has(flag) or value is None or value.lower() in _TRUE

    if is_on("--isolated"):
        return "make an isolated environment on every node, without the image's packages"
    if not is_on("--no-project"):
        if not is_on("--no-sync"):
            return "install the project and its dependencies on every node, instead of using the image's"
        naming = ["UV_PROJECT_ENVIRONMENT", *["VIRTUAL_ENV"] * line.has("--active")]
        if all(variables.get(name, "") == "" for name in naming):
            return "run in the project's empty .venv, which has none of the image's packages"
    added = [each for each in line.values("-w", "--with") if not image.judge(each).met]
    added += line.values("--with-requirements", "--with-editable")
    return f"install {', '.join(added)} on every node" if added else ""
