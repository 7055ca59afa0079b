"""Runs a step's `[[run]]` commands, with their tools and, if they ask for it, the network."""

from pathlib import Path

from builder.adapters.archive import Entry, Inline
from builder.adapters.process import redact
from builder.errors import RefusedError
from builder.model.definition import Definition
from builder.model.layout import CA_BUNDLE
from builder.model.plan import WORK, Commands
from builder.model.runtime import CA_VARIABLES
from builder.progress import log
from builder.stages.build.container import BuildContainer
from builder.stages.build.failures import command_failure, failure

_TOOLS = ("bash", f"{WORK}/tools.sh")


def require_hermetic(definition: Definition) -> None:
    for index in (index for index, run in enumerate(definition.spec.run) if run.network):
        cause = f"{definition.name} is not hermetic: this [[run]] command has the network"
        remedy = "Take what it fetches with [[download]] or as a package, or leave out --hermetic."
        raise RefusedError(cause, remedy, definition.origin("run", index, "network"))


def run_commands(container: BuildContainer, step: Commands) -> list[Entry]:
    """Return what the commands change. The tools are installed before that is measured, and so stay out."""
    if step.files and (done := container.run([*_TOOLS, "install"])).code:
        raise failure(step, done)
    connected = ["env", *_connect(container)] if step.network else []
    before = container.listing()
    for command in step.commands:
        done = container.run([*connected, *command.words], step.workdir)
        log.debug("%s", redact(done.stdout.rstrip()))
        if done.code:
            raise command_failure(step, command, done)
    if step.files and (done := container.run([*_TOOLS, "check"])).code:
        cause = (
            f"{step.written_at}: this [[run]] command leaves files that cannot run without its apt packages:"
        )
        remedy = "Add those packages to apt in [packages], or have the command delete the files."
        raise RefusedError(f"{cause}\n{done.tail(8)}", remedy)
    return container.changes(before)


def _connect(container: BuildContainer) -> list[str]:
    """Lend the container this machine's proxies and CAs. They are in no step's key, and in no layer."""
    from builder.adapters.http import ca_bundle, proxy_variables

    lent, bundle = f"{WORK}/ca.pem", Path(ca_bundle())
    files = {
        "ca.pem": bundle.read_bytes() + b"\n" if bundle.is_file() else b"",
        "wgetrc": f"ca_certificate = {lent}\n".encode(),
    }
    container.put(Entry(name, Inline(data)) for name, data in files.items())
    container.run(["sh", "-c", f"cat {CA_BUNDLE} >> {lent}"])
    variables = proxy_variables()
    variables |= dict.fromkeys((*CA_VARIABLES, "GIT_SSL_CAINFO"), lent) | {"WGETRC": f"{WORK}/wgetrc"}
    return [f"{name}={value}" for name, value in variables.items()]
