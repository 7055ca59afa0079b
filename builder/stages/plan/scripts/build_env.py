"""Sets up what a wheel is built with. All of it stays in a container that is thrown away."""

from __future__ import annotations

import os
import site
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any
from venv import create
from zipfile import ZipFile

if TYPE_CHECKING:
    from . import on_disk, wheels
else:
    import on_disk
    import wheels

WORK = Path(__file__).absolute().parent
VENV, CONDA = WORK / "venv", WORK / "conda"
EPOCH = 315532800

# Without a GPU, torch cannot tell what to compile for. Take what torch itself was compiled for.
_TORCH_ARCHITECTURES = """\
import torch
flags = (torch._C._cuda_getArchFlags() or "").split()
names = [flag[3:].rstrip("af") for flag in flags if flag.startswith("sm_")]
print(";".join(dict.fromkeys(f"{name[:-1]}.{name[-1]}" for name in names)))
"""


def prepare(settings: dict[str, Any], more_files: dict[str, str]) -> dict[str, str]:
    """Install the tools and the env's packages, and return the build's variables."""
    prefix, own_site = settings["prefix"], "lib/python{}.{}/site-packages".format(*sys.version_info)
    if (WORK / "tools").exists():
        subprocess.run(["bash", WORK / "tools.sh", "install"], check=True)
    if (WORK / "conda.txt").exists():
        command = "./micromamba create --yes --quiet --offline --no-rc --no-pyc --file conda.txt --prefix"
        variables = {"HOME": str(WORK), "MAMBA_ROOT_PREFIX": str(WORK / "mamba"), "PATH": os.environ["PATH"]}
        subprocess.run([*command.split(), CONDA], cwd=WORK, env=variables, check=True)
    # These go where the image will have them, since a build may record their paths.
    install(WORK.glob("sees/**/*.whl"), prefix, settings["site_packages"])
    create(VENV, symlinks=True)
    install(WORK.glob("requires/*.whl"), str(VENV), own_site)
    if not settings["isolated"]:
        adding = "".join(f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages())
        more_files = {**more_files, "imagebuild-env.pth": adding}
    for name, text in more_files.items():
        on_disk.write(VENV / own_site / name, text.encode())
    return _variables(settings)


def install(paths: Iterable[Path], prefix: str, site_packages: str) -> None:
    for path in sorted(paths):
        with ZipFile(path) as wheel:
            for name, (content, executable) in wheels.installed_files(wheel, prefix, site_packages).items():
                data = content if isinstance(content, bytes) else wheel.read(content)
                on_disk.write(Path(prefix, name), data, 0o755 if executable else 0o644)
        path.unlink()


def _variables(settings: dict[str, Any]) -> dict[str, str]:
    prefix = settings["prefix"]
    # Debug information would name the build's temporary folders.
    flags = f"-O2 -g0 -I{prefix}/include"
    env = {
        **settings["base_variables"],
        "PATH": f"{VENV}/bin:{prefix}/bin:{settings['base_variables'].get('PATH', os.environ['PATH'])}",
        "HOME": str(WORK),
        "LC_ALL": "C.UTF-8",
        "PYTHONHASHSEED": "0",
        "SOURCE_DATE_EPOCH": str(EPOCH),
        "PIP_NO_INDEX": "1",
        "CFLAGS": flags,
        "CXXFLAGS": flags,
        "LDFLAGS": f"-L{prefix}/lib -Wl,-rpath,{prefix}/lib",
        # Bytecode stays out of the source, from where a backend might pack it.
        "PYTHONPYCACHEPREFIX": str(WORK / "bytecode"),
    }

    def extend(name: str, *folders: object) -> None:
        env[name] = ":".join(map(str, filter(None, [env.get(name), *folders])))

    if CONDA.exists():
        # The tools' activation scripts are not run. They would choose conda's compiler, whose code needs a
        # newer libstdc++ than the image has.
        env["PATH"] = env["PATH"].replace(":", f":{CONDA}/bin:", 1)
        roots = [CONDA, *sorted(CONDA.glob("targets/*"))]
        extend("CPATH", *(root / "include" for root in roots))
        extend("LIBRARY_PATH", *(root / name for root in roots for name in ("lib", "lib/stubs")))
        extend("CMAKE_PREFIX_PATH", *roots)
        extend("PKG_CONFIG_PATH", CONDA / "lib/pkgconfig")
    if cuda := _cuda_home(env["PATH"]):
        # torch's headers include those of cuBLAS and others, which NVIDIA's wheels have.
        extend("CPATH", *sorted(Path(prefix, settings["site_packages"]).glob("nvidia/*/include")))
        # Many packages leave out their CUDA code if they see no GPU. nvcc puts its process id into names.
        env.update(CUDA_HOME=cuda, FORCE_CUDA="1", NVCC_APPEND_FLAGS="--objdir-as-tempdir")
        if "TORCH_CUDA_ARCH_LIST" not in {*env, *settings["variables"]}:
            command = [str(VENV / "bin/python"), "-c", _TORCH_ARCHITECTURES]
            if listed := subprocess.run(command, env=env, capture_output=True, text=True).stdout.strip():
                env["TORCH_CUDA_ARCH_LIST"] = listed
    for name, (if_unset, if_set) in settings["variables"].items():
        env[name] = if_set.replace("\0", env[name]) if env.get(name) else if_unset
    return env


def _cuda_home(search_path: str) -> str | None:
    folders = [*search_path.split(":"), "/usr/local/cuda/bin"]
    return next((os.path.dirname(folder) for folder in folders if os.path.exists(f"{folder}/nvcc")), None)
