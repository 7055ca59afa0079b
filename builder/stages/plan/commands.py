"""The steps that run a spec's `[[run]]` commands."""

from collections.abc import Iterator
from math import ceil

from builder.model.layout import GID, HOME, UID
from builder.model.plan import Commands, UserCommand
from builder.model.runtime import expanded
from builder.model.spec import Run
from builder.model.target import Target
from builder.stages.plan.configuration import run_variables
from builder.stages.plan.step_files import tools

# With more commands than this, neighbours share a layer.
_OWN_LAYERS = 12


def command_steps(target: Target) -> Iterator[Commands]:
    """The steps, with nothing below them yet. Each is named after its first command."""
    definition, variables = target.definition, run_variables(target)
    for group in _groups(definition.spec.run):
        commands = tuple(
            UserCommand(
                _words(definition.spec.run[index], variables), str(definition.origin("run", index, "command"))
            )
            for index in group
        )
        yield Commands(
            name=f"run-{group[0] + 1}",
            files=tools(target.lock, definition.apt_of_run(group[0])),
            command=commands[0].words,
            commands=commands,
            workdir=definition.spec.runtime.workdir,
            network=definition.spec.run[group[0]].network,
        )


def _groups(runs: list[Run]) -> list[list[int]]:
    """The commands of one step run in one container, so they must have the same tools and network."""
    groups: list[list[int]] = []
    for index, run in enumerate(runs):
        is_alike = index and (set(run.apt), run.network) == (
            set(runs[index - 1].apt),
            runs[index - 1].network,
        )
        if is_alike and len(groups[-1]) < ceil(len(runs) / _OWN_LAYERS):
            groups[-1].append(index)
        else:
            groups.append([index])
    return groups


def _words(run: Run, variables: dict[str, str]) -> tuple[str, ...]:
    as_user: tuple[str, ...] = ()
    if run.user == "ray":
        as_user = ("setpriv", f"--reuid={UID}", f"--regid={GID}", "--clear-groups")
        variables = variables | {"HOME": HOME}
    own = {name: expanded(name, text, variables.get(name, "")) for name, text in sorted(run.env.items())}
    # `env` looks bash up on the PATH that it sets.
    bash = "/bin/bash" if "PATH" in own else "bash"
    assignments = (f"{name}={value}" for name, value in (variables | own).items())
    return (*as_user, "env", *assignments, bash, "-euo", "pipefail", "-c", run.command)
