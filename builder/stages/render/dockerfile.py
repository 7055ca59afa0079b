"""The plan as a Dockerfile. Each COPY takes one step's folder of the build context."""

import json
import re
from collections.abc import Iterable

import jinja2

from builder.adapters.files import write_file
from builder.model.downloads import Downloaded
from builder.model.plan import WORK, App, Commands, Conda, Files, Plan, Sdist, Wheels
from builder.model.reference import Reference
from builder.model.target import Target
from builder.progress import log
from builder.stages.plan.configuration import system_name

_SYSTEM = ("base", "system", "apt", "python")


def write_dockerfile(target: Target, plan: Plan) -> None:
    # This keeps the build folder out of git without touching the project's own .gitignore.
    write_file(target.build_dir.parent / ".gitignore", "*\n")
    write_file(target.build_dir / "Dockerfile", dockerfile(target, plan))


def dockerfile(target: Target, plan: Plan) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("builder.stages.render"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"quoted": quoted, "words": words}
    for kind in (Commands, Files, Sdist):
        environment.tests[kind.__name__.lower()] = lambda step, kind=kind: isinstance(step, kind)
    variables = dict(entry.split("=", 1) for entry in plan.config["Env"])
    for key, instruction, values in (("env", "ENV", variables), ("labels", "LABEL", plan.config["Labels"])):
        for name in (name for name, value in values.items() if re.search(r"[\r\n]", value)):
            message = "%s: a Dockerfile's %s cannot hold a line break, so there %s has \\n as text"
            log.warning(message, target.definition.origin("runtime", key, name), instruction, name)
    steps, base_image = plan.all_steps, target.definition.spec.base.image
    return environment.get_template("Dockerfile.j2").render(
        target=target,
        lock=target.lock,
        config=plan.config,
        variables=variables,
        steps={step.name: step for step in steps},
        sdists=[step for step in steps if isinstance(step, Sdist)],
        placed=[step.name for step in plan.steps if isinstance(step, App | Downloaded)],
        top=[s for s in plan.steps if not isinstance(s, Conda | Wheels) and s.name not in _SYSTEM],
        system=system_name(target.lock),
        base=Reference.parse(base_image).name if base_image else None,
        work=WORK,
    )


def quoted(text: str) -> str:
    """Quote text as one word for ENV, LABEL or WORKDIR, with no variable expansion."""
    on_one_line = text.replace("\r", r"\r").replace("\n", r"\n")
    return '"' + re.sub(r'(["\\$])', r"\\\1", on_one_line) + '"'


def words(command: Iterable[str]) -> str:
    """A command in the Dockerfile's JSON (exec) form, which bypasses the shell."""
    return json.dumps(list(command), ensure_ascii=False)
