"""conda's environment.yml, and what any imported conda packages say of Python, Ray and channels."""

import re

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from builder.formats.environment_yml import read_environment
from builder.formats.requirements import name_of
from builder.formats.yaml_tree import Value
from builder.model.cuda import CONDA_RUNTIMES
from builder.model.definition import Located
from builder.model.layout import MAIN
from builder.stages.init.importers.draft import Draft

ANACONDA = re.compile(r"defaults|anaconda|main|free|r|msys2|pkgs/\w+")

_MATCH_SPEC = re.compile(r"(?:(?P<channel>\S+)::)?(?P<name>[\w.-]+) ?(?P<versions>.*)")
_RAY = re.compile(r"ray(?:-(core|default|dashboard|all|air|client|data|rllib|serve|train|tune))?")
# An export lists these, and they exist only on macOS, on Windows or in Anaconda's channel.
_FOREIGN = re.compile(
    r"appnope|libcxx|libgfortran[34]|vc|vc14_runtime|vcomp14|vs20\d\d_runtime|ucrt|win_inet_pton|wincertstore"
    r"|pywin32|pywinpty|winpty|m2w?(64)?-.*|msys2-.*|pyobjc-.*|_libgcc_mutex|_openmp_mutex|ld_impl_.*"
)


def import_environment(draft: Draft, root: Value) -> None:
    add_environment(draft, root, MAIN)
    if name := root["name"].text:
        draft.note(
            f'the packages are in the main env. If tasks ask for runtime_env={{"conda": "{name}"}}, '
            f"rename [packages] to [envs.{name}]"
        )


def add_environment(draft: Draft, root: Value, name: str) -> None:
    env = draft.env(name)
    draft.channels += read_environment(env, root)
    for key in ("prefix", "platforms", "category"):
        if value := root[key]:
            text = value.text or ", ".join(item.text for item in value)
            draft.leave(Located(f"{key}: {text}", value.origin), "the spec decides this")
    for value in root["variables"]:
        draft.set_variable(value.key, Located(value.text, value.origin))


def settle_conda(draft: Draft) -> None:
    for env in draft.envs.values():
        request = env.request
        request.conda[:] = filter(None, [_settle(draft, wanted) for wanted in request.conda])
        if "torch" in map(name_of, request.pip):
            for wanted in [wanted for wanted in request.conda if name_of(wanted) in CONDA_RUNTIMES]:
                request.conda.remove(wanted)
                draft.leave(wanted, "pip's torch brings its own CUDA, and the two would clash")


def _settle(draft: Draft, wanted: Located) -> Located | None:
    """What stays in the list of conda packages."""
    from rattler import MatchSpec
    from rattler.exceptions import InvalidMatchSpecError

    try:
        MatchSpec(wanted.text)
        found = _MATCH_SPEC.fullmatch(wanted.text)
    except InvalidMatchSpecError:
        found = None
    if not found or "://" in wanted.text:
        draft.leave(wanted, "it does not name a conda package in a channel")
        return None
    name, channel, origin = found["name"].lower(), found["channel"], wanted.origin
    if (ray := _RAY.fullmatch(name)) or name == "python":
        if (versions := _pip_range(found["versions"])) is None:
            draft.leave(wanted, "a spec cannot express this range")
        elif ray:
            extra = f"[{ray[1]}]" if ray[1] not in (None, "core", "dashboard") else ""
            draft.rays.append(Located(f"ray{extra}{versions}", origin))
        elif versions:
            draft.pythons.append(Located(versions, origin))
        return None
    if _FOREIGN.fullmatch(name):
        draft.leave(wanted, "it belongs to the machine that the file was written on")
        return None
    if channel:
        draft.channels.append(Located(channel, origin))
    if wanted.text == "pip":  # Every env has it.
        return None
    return Located(wanted.text.partition("::")[2], origin) if ANACONDA.fullmatch(channel or "") else wanted


def _pip_range(versions: str) -> str | None:
    """conda's `=3.10` is any 3.10.x. A build string is dropped."""
    if loose := re.fullmatch(r"=* ?(\d+(?:\.\d+)*)(\.?\*)?([= ]\S+)?", versions):
        return f"=={loose[1]}" + (".*" if loose[2] or loose[1].count(".") < 2 else "")
    try:
        return str(SpecifierSet("" if versions in ("*", "=*") else versions))
    except InvalidSpecifier:
        return None
