"""The step that activates the main env, to learn its variables. Its layer stays out of the image."""

from collections.abc import Mapping
from dataclasses import replace

from builder.model import activation
from builder.model.definition import EnvRequest
from builder.model.layout import GID, MAIN, MAIN_PREFIX, UID
from builder.model.leaving_out import LeftOut
from builder.model.lock import Lock
from builder.model.plan import Conda, Plan, Script
from builder.model.spec import Runtime
from builder.model.target import Target
from builder.stages.plan.activator import activating
from builder.stages.plan.configuration import before_activation
from builder.stages.plan.steps import plan_image

OUTPUTS = ("activation-1", "activation-2")
"""The files in the step's layer that hold the output of each run."""

# As the image's user, and twice, to expose a value that holds the time or a process id.
_TWICE = "; sleep 1; ".join(
    f'setpriv --reuid={UID} --regid={GID} --clear-groups "$@" > /{name} || true' for name in OUTPUTS
)


def activation_command(lock: Lock, start: Mapping[str, str]) -> list[str]:
    """A command for the image, which prints the variables that activating the main env makes of `start`."""
    has_conda = LeftOut.CONDA not in lock.left_out
    return activation.command(start, activation.WITH_CONDA if has_conda else activating(MAIN_PREFIX))


def plan_activation(target: Target) -> Plan:
    """A plan of the system, the conda packages and, last, the activation."""
    spec = target.definition.spec.model_copy(update={"copy_": [], "runtime": Runtime()})
    packages_only = replace(target.definition, spec=spec, envs={MAIN: EnvRequest()})
    whole = plan_image(replace(target, definition=packages_only))
    layers = {
        name: step
        for name, step in whole.layers.items()
        if isinstance(step, Conda) or step.name in ("base", "system", "apt")
    }
    command = (
        "sh",
        "-c",
        _TWICE,
        "sh",
        *activation_command(target.lock, before_activation(target.lock, target.base_variables)),
    )
    step = Script(name="activation", command=command, below=tuple(dict.fromkeys(layers.values())))
    return Plan(whole.platform, layers | {step.name: step}, {})
