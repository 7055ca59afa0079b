"""Check runtime envs against the lock: the envs they activate and the packages they install."""

from collections.abc import Iterator

from builder.formats.yaml_tree import Value
from builder.model.manifests import Finding
from builder.stages.manifests.addresses import address_findings
from builder.stages.manifests.findings import RUNTIME_CONFLICT, RUNTIME_DOWNLOAD, RUNTIME_REDUNDANT
from builder.stages.manifests.left_out import conda_finding, java_findings
from builder.stages.manifests.packages import Contents

_INSTALLING_OPTIONS = ("-r", "--requirement", "-e", "--editable")


def runtime_env_findings(env: Value, image: Contents) -> Iterator[Finding]:
    if env["image_uri"] or env["container"]:
        return  # It runs in another image.
    yield from address_findings(env, image)
    yield from java_findings(env, image)
    conda = env["conda"]
    is_inline = conda.is_mapping or conda.text.endswith((".yml", ".yaml"))
    if finding := conda_finding(conda, image, is_inline=is_inline):
        yield finding
    elif is_inline:
        remedy = f"Bake it in as [envs.NAME] in {image.spec}, and write conda: NAME here."
        yield RUNTIME_DOWNLOAD.at(conda.origin, "every node would build this conda env at start", remedy)
    elif conda.text and not image.env_named(conda.text):
        yield image.unknown_env(conda.text, conda.origin)
    for installer in (env["pip"], env["uv"]):
        yield from _package_findings(installer["packages"] if installer.is_mapping else installer, image)


def _package_findings(packages: Value, image: Contents) -> Iterator[Finding]:
    bake = f"Add it to [packages] in {image.spec}, and remove it here."
    if packages.text:
        message = f"every node would download the packages of {packages.text} at start"
        yield RUNTIME_DOWNLOAD.at(packages.origin, message, bake)
    all_met = []
    for package in packages:
        text = package.text.strip()
        if not text or (text.startswith(("-", "#")) and not text.startswith(_INSTALLING_OPTIONS)):
            continue
        verdict = image.judge(text)
        all_met.append(verdict.met)
        if verdict.contradicts:
            remedy = f"Remove it here, or ask for that version in {image.spec}."
            message = f"{text} contradicts the lock, which has {verdict.locked}"
            yield RUNTIME_CONFLICT.at(package.origin, message, remedy)
        elif not verdict.met:
            add_extras = f"Add the extras to [ray] in {image.spec}, and remove it here."
            remedy = add_extras if verdict.locked else bake
            yield RUNTIME_DOWNLOAD.at(package.origin, f"every node would download {text} at start", remedy)
    if all_met and all(all_met):
        message = "the image has all of these packages, yet every node would make a virtualenv for them"
        yield RUNTIME_REDUNDANT.at(packages.origin, message, "Remove the list.")
