"""An image's variables, labels and settings files."""

import posixpath
import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from builder.errors import InputError
from builder.model import runtime
from builder.model.cuda import cuda_facts
from builder.model.layout import (
    CONDA_PREFIX,
    EPOCH,
    HOME,
    MAIN,
    MAIN_PREFIX,
    SYSTEM_PATH,
    UID,
)
from builder.model.leaving_out import LeftOut
from builder.model.lock import Lock
from builder.model.target import Target
from builder.progress import log
from builder.stages.plan.activator import activator_files
from builder.stages.plan.downloads import hub_variables

CREATED = "1980-01-01T00:00:00Z"
HERMETIC_LABEL = "dev.imagebuild.hermetic"
_GKE_DRIVER = {
    "PATH": ["/usr/local/nvidia/bin"],
    "LD_LIBRARY_PATH": ["/usr/local/nvidia/lib64", "/usr/local/nvidia/lib"],
}


def run_variables(target: Target) -> dict[str, str]:
    """The environment of [[run]] commands. The [runtime] settings do not apply to them."""
    fixed = {"HOME": "/root", "LANG": "C.UTF-8", "PYTHONHASHSEED": "0", "SOURCE_DATE_EPOCH": str(EPOCH)}
    below = target.base_variables if target.lock.base_python else {}
    return {
        **below,
        **_search_paths(target.lock),
        **target.activation,
        **hub_variables(target.definition),
        **fixed,
    }


def inherited_variables(target: Target) -> dict[str, str]:
    """The base image's variables that a build sees. Its own Python may depend on any of them."""
    if target.lock.base_python:
        return dict(target.base_variables)
    return {
        str(name): value for name, value in (target.lock.base.variables if target.lock.base else {}).items()
    }


def python_variables(base_variables: Mapping[str, str]) -> list[str]:
    """Assignments with which the base image's Python finds the packages that it will find in the image."""
    return [f"{name}={value}" for name, value in {**base_variables, "HOME": HOME}.items()]


def before_activation(lock: Lock, base_variables: Mapping[str, str]) -> dict[str, str]:
    """The variables that the main env's activation scripts start from."""
    return {**base_variables, **_search_paths(lock), "HOME": HOME, "LANG": "C.UTF-8"}


def _search_paths(lock: Lock) -> dict[str, str]:
    below = lock.base.variables if lock.base else {}
    system, programs = below.get("PATH", SYSTEM_PATH), f"{lock.prefix()}/bin"
    if not lock.base_python:
        paths = {"PATH": runtime.search_path(system, conda=lock.can_activate)}
    else:
        paths = {"PATH": system if programs in system.split(":") else f"{programs}:{system}"}
    return paths | ({"LD_LIBRARY_PATH": libraries} if (libraries := below.get("LD_LIBRARY_PATH")) else {})


def variables(target: Target) -> dict[str, str]:
    env = {
        **_search_paths(target.lock),
        **runtime.preloading(target.lock.main.versions()),
        **target.activation,
        **hub_variables(target.definition),
    }
    if cuda_facts(target.lock):
        # GKE mounts the driver under /usr/local/nvidia. NVIDIA_VISIBLE_DEVICES and CUDA_VERSION stay
        # unset: either would hand all of a node's GPUs to a pod that asked for none.
        for name, folders in _GKE_DRIVER.items():
            env[name] = ":".join(dict.fromkeys(filter(None, [*env.get(name, "").split(":"), *folders])))
        env["NVIDIA_DRIVER_CAPABILITIES"] = "compute,utility"
    if target.lock.base and target.lock.base.is_nvidias:
        env["NVIDIA_VISIBLE_DEVICES"] = "void"  # NVIDIA's images say "all".
    settings = target.definition.spec.runtime
    found = runtime.environment(settings, env, target.base_variables)
    if not target.lock.can_activate and "RAY_CONDA_HOME" not in settings.env:
        del found["RAY_CONDA_HOME"]
    return found


def check_variables(target: Target) -> None:
    """Refuse a PATH with which no container could start, and warn of a search path that is likely wrong."""
    own, definition = target.definition.spec.runtime.env, target.definition
    final = variables(target)
    for name in (name for name in own if name.endswith("PATH")):
        if other := re.search(r"\$\{?(?!ORIGIN|LIB\b|PLATFORM)[A-Za-z_]\w*\}?|(?<![^:])~(?=/)", final[name]):
            message = "%s: %s stays text in %s, where only $%s expands. Write the folder in full."
            log.warning(message, definition.origin("runtime", "env", name), other[0], name, name)
    if "PATH" not in own:
        return
    origin, remedy = definition.origin("runtime", "env", "PATH"), 'Write it as "/your/folder:$PATH".'
    folders = [posixpath.normpath(folder) for folder in final["PATH"].split(":")]
    system = [index for index, folder in enumerate(folders) if folder in ("/usr/bin", "/bin")]
    if not system:
        raise InputError("this PATH lacks /usr/bin, so the image would find no shell", remedy, origin)
    may_have_python = target.lock.base or any(p.name == "python3" for p in target.lock.debian.group("apt"))
    if (programs := f"{target.lock.prefix()}/bin") not in folders:
        log.warning("%s: this PATH lacks %s, which has python and ray. %s", origin, programs, remedy)
    elif may_have_python and system[0] < folders.index(programs):
        log.warning("%s: with this PATH, the system's python3 hides the one that has Ray. %s", origin, remedy)


def image_config(target: Target) -> dict[str, Any]:
    settings = target.definition.spec.runtime
    # As in a Dockerfile, a new entrypoint does not get the old arguments.
    default_cmd = [] if settings.entrypoint else ["bash"]
    return {
        "User": str(
            UID if settings.user == "ray" else 0
        ),  # A number, which Kubernetes' runAsNonRoot can check.
        "WorkingDir": settings.workdir,
        "Env": [f"{name}={value}" for name, value in sorted(variables(target).items())],
        **({} if settings.entrypoint is None else {"Entrypoint": settings.entrypoint}),
        "Cmd": default_cmd if settings.cmd is None else settings.cmd,
        "Labels": _labels(target) | dict(sorted(settings.labels.items())),
    }


def system_name(lock: Lock) -> str:
    return f"{lock.base.distribution.title() if lock.base else 'Debian'} {lock.debian.release}"


def _labels(target: Target) -> dict[str, str]:
    lock = target.lock
    checksum = lock.checksum
    about = f"Ray {lock.ray.version} on Python {lock.python} and {system_name(lock)}"
    labels = {
        "org.opencontainers.image.title": target.name,
        "org.opencontainers.image.description": about,
        "org.opencontainers.image.version": f"{lock.ray.version}-{checksum[:12]}",
        "org.opencontainers.image.created": CREATED,
        "dev.imagebuild.python": lock.python,
        "dev.imagebuild.ray": lock.ray.version,
        "dev.imagebuild.lock": f"sha256:{checksum}",
    }
    if not target.definition.spec.is_hermetic:
        labels[HERMETIC_LABEL] = "false"
    if lock.left_out:
        labels["dev.imagebuild.leave-out"] = ",".join(lock.left_out)
    if lock.base:
        labels["org.opencontainers.image.base.digest"] = f"sha256:{lock.base.manifest.sha256}"
    if cuda := cuda_facts(lock):
        labels["dev.imagebuild.cuda.version"] = cuda.version
        labels["dev.imagebuild.cuda.least-driver"] = cuda.least_driver
        labels["dev.imagebuild.cuda.gpu-generations"] = ", ".join(cuda.gpu_generations)
    return labels


def settings_files(target: Target) -> dict[str, bytes]:
    """The image's settings files, keyed by path relative to the root."""
    settings, lock = target.definition.spec.runtime, target.lock
    files = runtime.settings_files(settings, f"{lock.prefix()}/{lock.site_packages}")
    profile = "# Debian's /etc/profile has just reset PATH.\n"
    profile += f"export PATH={shlex.quote(variables(target)['PATH'])}\n"
    if lock.can_activate:
        profile += f". {CONDA_PREFIX}/etc/profile.d/conda.sh\n"
    if lock.can_activate and LeftOut.CONDA not in lock.left_out:
        files[f"{CONDA_PREFIX}/.condarc"] = "channels: [conda-forge]\nnotify_outdated_conda: false\n"
    files["/etc/profile.d/imagebuild.sh"] = profile
    for name, env in target.definition.envs.items():
        prefix = lock.prefix(name)
        if settings.python_path:
            # Unlike PYTHONPATH, this survives a pod or a runtime env that sets its own.
            path_file = f"{prefix}/{lock.site_packages}/imagebuild.pth"
            files[path_file] = "".join(f"{folder}\n" for folder in settings.python_path)
        if name != MAIN and (scripts := _leaving_main(target)):
            # conda runs these in order of their names to activate, and in reverse to deactivate.
            for folder, script in zip(("activate.d", "deactivate.d"), scripts, strict=True):
                files[f"{prefix}/etc/conda/{folder}/000-imagebuild.sh"] = script
        if env.variables:
            activate, deactivate = _activation_scripts(env.variables)
            files[f"{prefix}/etc/conda/activate.d/imagebuild.sh"] = activate
            files[f"{prefix}/etc/conda/deactivate.d/imagebuild.sh"] = deactivate
    contents = {path: text.encode() for path, text in files.items()}
    if lock.can_activate and LeftOut.CONDA in lock.left_out:
        contents |= activator_files()
    return {path.lstrip("/"): content for path, content in contents.items()}


def _leaving_main(target: Target) -> tuple[str, str] | None:
    """A baked env's scripts to drop and restore the variables that point into the main env.

    Its own PROJ or GDAL would otherwise read another version's data. A value that a pod has set stays.
    """
    inside, outside = (
        variables(target),
        {**target.base_variables, **variables(replace(target, activation={}))},
    )
    activate = deactivate = ""
    for name, value in sorted(target.activation.items()):
        if name != "PATH" and MAIN_PREFIX in value and inside[name] != outside.get(name):
            ours, theirs = shlex.quote(inside[name]), shlex.quote(outside.get(name, ""))
            drop = f"export {name}={theirs}" if name in outside else f"unset {name}"
            activate += f'[ "${{{name}-}}" != {ours} ] || {drop}\n'
            deactivate += f'[ "${{{name}-}}" != {theirs} ] || export {name}={ours}\n'
    return (activate, deactivate) if activate else None


def _activation_scripts(values: Mapping[str, str]) -> tuple[str, str]:
    """Scripts to set and restore variables. conda's `variables` skips escaping and upper-cases names."""
    activate = deactivate = ""
    for name, value in sorted(values.items()):
        old = f"_IMAGEBUILD_OLD_{name}"
        activate += (
            f'[ -z "${{{name}+set}}" ] || export {old}="${name}"\nexport {name}={shlex.quote(value)}\n'
        )
        deactivate += f'unset {name}\n[ -z "${{{old}+set}}" ] || export {name}="${old}"\nunset {old}\n'
    return activate, deactivate
