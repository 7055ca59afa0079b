"""What a manifest needs of the things that the image's spec leaves out."""

from collections.abc import Iterator, Sequence

from builder.errors import Origin
from builder.formats.yaml_tree import Value
from builder.model.leaving_out import LeftOut, needs_more_than
from builder.model.manifests import Finding
from builder.stages.manifests.findings import LEFT_OUT
from builder.stages.manifests.packages import Contents


def lacks_conda(image: Contents) -> bool:
    """A base image's Python, or the main env, may have a conda of its own."""
    has_own = image.lock.base_python or any(package.name == "conda" for package in image.lock.main.conda)
    return LeftOut.CONDA in image.lock.left_out and not has_own


def conda_finding(conda: Value, image: Contents, *, is_inline: bool) -> Finding | None:
    """For the `conda` of a runtime env."""
    if lacks_conda(image) and (is_inline or (conda.text and not image.lock.can_activate)):
        bake = "Bake it in as [envs.NAME] and write conda: NAME here"
        return _finding(LeftOut.CONDA, "this conda env", conda.origin, image, bake)
    return None


def java_findings(env: Value, image: Contents) -> Iterator[Finding]:
    if LeftOut.RAY_JAVA in image.lock.left_out and list(jars := env["java_jars"]):
        yield _finding(LeftOut.RAY_JAVA, "java_jars", jars.origin, image, "Remove the list")


def command_finding(words: Sequence[str], origin: Origin, image: Contents) -> Finding | None:
    if lacks_conda(image) and needs_more_than(words, has_activator=image.lock.can_activate):
        return _finding(LeftOut.CONDA, " ".join(words[:2]), origin, image, "Remove the command")
    return None


def _finding(item: LeftOut, what: str, origin: Origin, image: Contents, other_way: str) -> Finding:
    remedy = f'{other_way}, or take "{item}" out of leave-out in {image.spec}.'
    return LEFT_OUT.at(origin, f"{what} needs {item}, which {image.name} leaves out", remedy)
