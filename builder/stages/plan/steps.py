"""The plan of an image, which the Dockerfile and `build` both follow."""

from collections import defaultdict
from functools import cache
from importlib.resources import files as package_files

from builder.model import layering
from builder.model.definition import EnvRequest
from builder.model.layering import Layering, Slot, Tier
from builder.model.layout import CONDA_PREFIX, LOCK_PATH, prefix_of
from builder.model.lock import DebianPackage, Lock, PipPackage
from builder.model.plan import (
    WORK,
    App,
    BaseImage,
    Bootstrap,
    Conda,
    Files,
    Input,
    LocalWheel,
    Plan,
    Program,
    Script,
    Sdist,
    Step,
    Wheel,
    Wheels,
)
from builder.model.target import Target
from builder.stages.plan import configuration
from builder.stages.plan.copied_packages import copied_package_files
from builder.stages.plan.local_packages import build_files
from builder.stages.plan.user_files import reach_prefixes, read_certificates, read_copies

# These layers are always reserved: system, apt, certificates, settings, app, local packages and lock.
_FIXED_LAYERS = 7


def plan_image(target: Target) -> Plan:
    definition, lock = target.definition, target.lock
    root = _root_step(lock)
    placed: dict[Slot, Step] = {}
    if isinstance(root, BaseImage):
        placed |= {Slot(Tier.BASE, name): root for name in root.layer_names}
    slots = layering.assign_layers(lock, _FIXED_LAYERS + len(placed) + len(definition.spec.run))

    essential = {f"essential/{name}": file for name, file in _debs(lock.debian.group("essential")).items()}
    system = _debian("system", essential | _debs(lock.debian.group("system")), (root,), "add-user")
    placed[Slot(Tier.SYSTEM, system.name)] = system
    debian: tuple[Step, ...] = (root, system) if lock.base else (system,)
    if packages := lock.debian.group("apt"):
        apt = placed[Slot(Tier.APT, "apt")] = _debian("apt", _debs(packages), debian)
        debian += (apt,)
    conda = _conda(lock, slots, root)
    placed |= dict.fromkeys([layering.CONDA, layering.CONDA_GENERATED, *slots.conda.values()], conda)
    compilers = _debian("compilers", _debs(lock.debian.group("build")), debian)
    placed |= _wheels(lock, slots, (*debian, conda), compilers)

    layers = {slot.name: step for slot, step in sorted(placed.items())}

    def add(step: Step) -> None:
        layers[step.name] = step

    if certificates := read_certificates(definition):
        install = f"install -m 0644 {WORK}/*.crt /usr/local/share/ca-certificates && update-ca-certificates"
        add(Script(name="certificates", files=certificates, command=("bash", "-c", install), below=debian))
    add(Files(name="settings", files=configuration.settings_files(target)))
    if copies := read_copies(target):
        below = tuple(dict.fromkeys(layers.values())) if reach_prefixes(copies) else debian
        add(App(name="app", copies=copies, below=below))
    if local := _local_wheels(target, (*debian, conda), compilers):
        add(_wheel_layer("local-packages", local, lock, "local_needs.py"))
    elif not lock.builds_local_packages and (copied := copied_package_files(target)):
        add(Files(name="local-packages", files=copied))
    variables = configuration.run_variables(target)
    for index, run in enumerate(definition.spec.run):
        add(
            Script(
                name=f"run-{index + 1}",
                command=("env", *variables, "bash", "-euo", "pipefail", "-c", run.command),
                below=tuple(dict.fromkeys(layers.values())),
                workdir=definition.spec.runtime.workdir,
                written_at=str(definition.origin("run", index, "command")),
            )
        )
    add(Files(name="lock", files={LOCK_PATH.lstrip("/"): lock.to_json().encode()}))
    return Plan(lock.platform, layers, configuration.image_config(target))


@cache
def scripts(*names: str) -> dict[str, Input]:
    folder = package_files("builder.stages.plan.scripts")
    # A checkout with Windows line ends must give the same digest.
    return {name: (folder / name).read_text("utf-8").encode() for name in names}


def _debs(packages: list[DebianPackage]) -> dict[str, Input]:
    return {f"{package.name}_{package.version.rpartition(':')[2]}.deb": package for package in packages}


def _root_step(lock: Lock) -> Step:
    """The lowest step, on which dpkg and micromamba run."""
    if not (base := lock.base):
        return Bootstrap(name="bootstrap", files=_debs(lock.debian.group("essential")))
    return BaseImage(name="base", files={blob.file: blob for blob in (base.config, *base.layers)}, image=base)


def _debian(name: str, debs: dict[str, Input], below: tuple[Step, ...], *arguments: str) -> Script:
    command = ("bash", f"{WORK}/install-debian.sh", *arguments)
    return Script(name=name, files=debs | scripts("install-debian.sh"), command=command, below=below)


def _micromamba(lock: Lock) -> dict[str, Input]:
    return {"micromamba": Program(lock.installer, "bin/micromamba")} if lock.installer else {}


def _conda(lock: Lock, slots: Layering, root: Step) -> Conda:
    files = _micromamba(lock)
    files |= scripts("install-conda.sh", "finish_conda.py", "on_disk.py", "bytecode.py")
    lists, layers = [], {}
    for prefix, packages in lock.conda_prefixes.items():
        paths = {f"{package.source}/{package.file}": package for package in layering.install_order(packages)}
        name = f"{prefix.removeprefix('/opt/')}.txt"
        files |= {**paths, name: lines("@EXPLICIT", *(f"file://{WORK}/{path}" for path in paths))}
        lists.append(f"{prefix} {name}")
        layers[prefix] = {p.name: slots.conda.get(p.name, layering.CONDA).name for p in packages}
    for name, layer in layers[CONDA_PREFIX].items():
        # Keep the conda program's packages in its layer or Python's, even if a user's env has them too.
        layers[CONDA_PREFIX][name] = layer if layer == layering.PYTHON.name else layering.CONDA.name
    files["prefixes.txt"] = lines(*lists)
    command = ("bash", f"{WORK}/install-conda.sh")
    return Conda(name="conda", files=files, command=command, below=(root,), layers=layers)


def _wheels(lock: Lock, slots: Layering, build_env: tuple[Step, ...], compilers: Step) -> dict[Slot, Step]:
    prefixes_by_hash: dict[str, list[str]] = defaultdict(list)
    packages: dict[str, PipPackage] = {}
    for name, env in lock.all_envs.items():
        for package in env.pip:
            packages.setdefault(package.sha256, package)
            prefixes_by_hash[package.sha256].append(prefix_of(name))

    grouped: dict[Slot, list[Wheel]] = defaultdict(list)
    for package in sorted(packages.values(), key=lambda package: (package.name, package.file)):
        prefixes = tuple(prefixes_by_hash[package.sha256])
        below = (*build_env, compilers) if package.compiles else build_env
        source = _sdist(package, prefixes[0], below) if package.is_sdist else package
        grouped[slots.pip[package.name]].append(Wheel(source, prefixes))
    return {slot: _wheel_layer(slot.name, wheels, lock) for slot, wheels in grouped.items()}


def _wheel_layer(name: str, wheels: list[Wheel], lock: Lock, *more_scripts: str) -> Wheels:
    return Wheels(
        name=name,
        files={w.source.file: w.source for w in wheels if not isinstance(w.source, Sdist)}
        | scripts("wheels.py", "bytecode.py", *more_scripts),
        below=tuple(w.source for w in wheels if isinstance(w.source, Sdist)),
        wheels=tuple(wheels),
        python=next(package for package in lock.main.conda if package.name == "python"),
    )


def _local_wheels(target: Target, build_env: tuple[Step, ...], compilers: Step) -> list[Wheel]:
    lock, wheels = target.lock, list[Wheel]()
    for env, locked in lock.all_envs.items():
        # `diff` plans an old lock with today's spec, which may have other envs and packages.
        packages = {p.name: p for p in target.definition.envs.get(env, EnvRequest()).folders}
        for folder in (folder for folder in locked.local if folder.name in packages):
            package = packages[folder.name]
            step = LocalWheel(
                name=f"local-{len(wheels) + 1}-{folder.name}",
                files=build_files(package, folder, target)
                | scripts("build_local.py", "wheels.py", "on_disk.py", "bytecode.py"),
                command=(f"{prefix_of(env)}/bin/python", "-B", f"{WORK}/build_local.py"),
                below=(*build_env, compilers) if folder.compiles else build_env,
                env=env,
                package=package,
                extras=package.extras(lock.platform.markers(lock.python)),
            )
            wheels.append(Wheel(step, (prefix_of(env),)))
    return wheels


def _sdist(package: PipPackage, prefix: str, below: tuple[Step, ...]) -> Sdist:
    files: dict[str, Input] = {f"requires/{tool.file}": tool for tool in package.build_requires}
    return Sdist(
        name=f"sdist-{package.name}-{package.sha256[:8]}",
        files=files | {package.file: package} | scripts("build-wheel.sh"),
        command=("bash", f"{WORK}/build-wheel.sh", prefix, package.file),
        below=below,
    )


def lines(*texts: str) -> bytes:
    return "".join(f"{text}\n" for text in texts).encode()
