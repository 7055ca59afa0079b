"""Import the standard library's compiled modules, and the packages that were asked for."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from builder.model import wording
from builder.model.checks import Package
from builder.model.debian_libraries import debian_package
from builder.model.package_files import PackageFiles
from builder.stages.verify.contents import EnvContents
from builder.stages.verify.definitions import check
from builder.stages.verify.environment import InstalledEnv
from builder.stages.verify.findings import Finding, Verdict
from builder.stages.verify.inspection import InspectedImage
from builder.stages.verify.requested import requested, with_modules
from builder.stages.verify.testbed import Testbed

# The driver comes from the node, so a package that needs it cannot be tried here.
_OF_THE_DRIVER = re.compile(r"lib(cuda|nvcuvid|nvidia-[\w-]+)\.so")
_NO_GPU = re.compile(r"no NVIDIA driver|no CUDA[- ](capable|GPUs)|CUDA driver|NVML|0 active drivers", re.I)
_OF_CUDA = re.compile(r"lib(cu(?!rl|ps)|nccl|nv|npp)")
# Slim images leave out these modules' libraries on purpose, and Ray needs none of them.
_OPTIONAL = {"_tkinter", "_dbm", "_gdbm", "_curses", "_curses_panel", "_crypt", "_uuid", "nis", "readline"}
_FOR_PYTHONS_OWN_TESTS = re.compile(r"_test|_xx|xx|_ctypes_test")
# These wheels have a twin that needs no graphical libraries.
_HEADLESS = ("opencv-python", "opencv-contrib-python")
# The shares of the check's time that one package and all of an env's may take.
_EACH, _TOTAL = 0.4, 0.9


@dataclass(frozen=True)
class _Subject:
    """A module to import, with the names that it was asked for by."""

    module: str
    names: tuple[str, ...]
    package: PackageFiles | None = None


@dataclass(frozen=True)
class _Broken(Finding):
    libraries: Mapping[str, str | None] = field(default_factory=dict)
    """The missing shared libraries, each with its Debian package if that is known."""
    advice: str | None = None


@dataclass
class _Tally:
    broken: list[_Broken] = field(default_factory=list)
    imported: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


@check("imports", position=22, seconds=300, usually=4)
def test_what_was_asked_for_imports(
    testbed: Testbed, contents: Mapping[str, EnvContents], verdict: Verdict
) -> None:
    image, tally = testbed.image, _Tally()
    for env in image.envs:
        _try_env(testbed, env, contents[env.name], verdict, tally)
    passed = "; ".join(tally.imported)
    if not image.target:
        passed += "; with no spec, packages that others need are imported only through those"
    if tally.left_out:
        passed += f"; not imported: {wording.listed(list(dict.fromkeys(tally.left_out)), 8)}"
    counting = [each for each in tally.broken if verdict.counts(each)]
    libraries = {name: package for each in counting for name, package in each.libraries.items()}
    known = [f"{name} (in Debian's {package})" if package else name for name, package in libraries.items()]
    cause = f"the image lacks {', '.join(known)}" if known else None
    remedies = [*_library_remedies(image, libraries), *filter(None, (each.advice for each in counting))]
    verdict.give(tally.broken, passed=passed, remedy="; ".join(dict.fromkeys(remedies)), cause=cause)


def _try_env(
    testbed: Testbed, env: InstalledEnv, contents: EnvContents, verdict: Verdict, tally: _Tally
) -> None:
    image, deadline = testbed.image, testbed.deadline
    standard = [name for name in contents.standard if not _FOR_PYTHONS_OWN_TESTS.match(name)]
    groups = [[_Subject(name, (_public_name(name), name)) for name in standard]]
    for name, asked in requested(image, env, contents).items():
        if not asked:
            text = f"in {env.name}, {name} is not installed"
            tally.broken.append(_Broken(text, [name], advice="run imagebuild build"))
        elif not (found := list(with_modules(asked, env, contents))):
            tally.left_out.append(f"{name} (it has no module)")
        else:
            groups += [
                [_Subject(m, (m, name, p.name, *p.provides), p) for m in modules] for p, modules in found
            ]
    modules = list(dict.fromkeys(tuple(subject.module for subject in group) for group in groups))
    answer = testbed.pod.probe(
        "imports",
        f"the imports in {env.name} cannot be tried",
        python=env.python,
        groups=modules,
        each=deadline.seconds * _EACH,
        total=deadline.left * _TOTAL,
        activate=env is not image.main,
    )
    good = []
    for subject in (subject for group in groups for subject in group):
        outcome = answer["outcomes"].get(subject.module)
        if outcome == {}:
            good.append(subject)
            continue
        broken = _explain(image, env, contents, subject, outcome, answer["release"])
        if verdict.counts(broken) and (reason := _excuse(image, subject, outcome, answer["release"])):
            tally.left_out.append(f"{subject.names[0]} ({reason})")
        else:
            tally.broken.append(broken)
    count = wording.counted(sum(not subject.package for subject in good), "standard module")
    names = list(dict.fromkeys(subject.module for subject in good if subject.package))
    tally.imported.append(f"in {env.name}, {count}" + (f" and {wording.listed(names, 12)}" if names else ""))


def _public_name(compiled: str) -> str:
    """The name that users know a compiled module by: tkinter for _tkinter."""
    return compiled[1:] if compiled.startswith("_") and compiled[1:] in sys.stdlib_module_names else compiled


def _excuse(
    image: InspectedImage, subject: _Subject, outcome: Mapping[str, Any] | None, release: str
) -> str | None:
    """Why a module that was not imported is no fault of the image."""
    if outcome is None:
        return None if image.target else "time ran out"
    if _OF_THE_DRIVER.search(outcome["error"]) or _NO_GPU.search(outcome["error"]):
        return "it needs a GPU driver"
    libraries = outcome.get("libraries", ())
    # conda's tkinter needs X11, which no image has unless its spec asks for it.
    needs_display = subject.module == "_tkinter" and "libX11.so.6" in libraries
    if libraries and (
        needs_display or (subject.module in _OPTIONAL and (not image.lock or image.lock.base_python))
    ):
        package = debian_package(libraries[0], release)
        return f"it is optional, and needs {libraries[0]}" + (f" from {package}" if package else "")
    return None


def _explain(
    image: InspectedImage,
    env: InstalledEnv,
    contents: EnvContents,
    subject: _Subject,
    outcome: Mapping[str, Any] | None,
    release: str,
) -> _Broken:
    outcome = outcome or {"error": "the check's time ran out", "hung": True}
    error = " ".join(outcome["error"].split())[:240]
    of = f" of {subject.package}" if subject.package else ""
    text = f"in {env.name}, import {subject.names[0]}{of} fails ({error})"
    owners = (p for file in reversed(outcome.get("files", ())) for p in contents.packages if file in p.files)
    culprit = next((each for each in owners if each.name != "python"), subject.package)
    if culprit and culprit is not subject.package:
        text += f", in {culprit}"
    libraries = _missing_libraries(outcome, release)
    advice = None if libraries else _advice(image, error, culprit, "hung" in outcome)
    if libraries and culprit and culprit.name in _HEADLESS:
        advice = f"or use {culprit.name}-headless in place of {culprit.name}"
    package = Package(culprit.name, culprit.version) if culprit else None
    return _Broken(text, subject.names, package, libraries, advice)


def _missing_libraries(outcome: Mapping[str, Any], release: str) -> dict[str, str | None]:
    certain = [name for name in outcome.get("libraries", ()) if not _OF_THE_DRIVER.match(name)]
    # These may be optional or the package's own, so they count only if Debian is known to have them.
    sought = [f"lib{name.removeprefix('lib')}.so" for name in outcome.get("sought", ())]
    likely = [name for name in (*outcome.get("later", ()), *sought) if debian_package(name, release)]
    return {name: debian_package(name, release) for name in (*certain, *likely)}


def _advice(image: InspectedImage, error: str, culprit: PackageFiles | None, hung: bool) -> str:
    if hung:
        return "an import must not wait for the network; on a slow machine, raise --timeout"
    if absent := re.match(r"ModuleNotFoundError: No module named '([\w.]+)'", error):
        return image.remedy(
            spec=f"add the package that provides {absent[1]} to pip in {{spec}}",
            dockerfile=f"install the package that provides {absent[1]}",
        )
    if not culprit:
        return "restore the library that Python was built with; if a package replaced it, clashes names that"
    if culprit.is_local:
        return f"correct {culprit.name}, or give it what it needs to be imported"
    return f"try another release of {culprit.name}, or of the package that it fails on"


def _library_remedies(image: InspectedImage, libraries: Mapping[str, str | None]) -> Iterator[str]:
    packages: Sequence[str] = sorted(set(filter(None, libraries.values())))
    if packages:
        quoted = ", ".join(f'"{package}"' for package in packages)
        yield image.remedy(
            spec=f"add {quoted} to apt in {{spec}}, then run imagebuild lock",
            dockerfile=f"run apt-get install {' '.join(packages)} in the image",
        )
    unknown = [name for name, package in libraries.items() if not package]
    if of_cuda := [name for name in unknown if _OF_CUDA.match(name)]:
        yield f"add NVIDIA's wheels or conda packages that have {', '.join(of_cuda)}"
    for name in (name for name in unknown if name not in of_cuda):
        yield f"install the package that has {name}, which apt-file search {name} finds if it is Debian's"
