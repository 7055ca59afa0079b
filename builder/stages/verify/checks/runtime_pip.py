"""Check that a `runtime_env` installs from a private index, with pip and with uv, whose settings differ."""

from typing import Any

from packaging.version import Version

from builder.adapters.process import redact
from builder.stages.verify.definitions import Failure, Note, check
from builder.stages.verify.inspection import InspectedImage
from builder.stages.verify.testbed import OUTSIDE_NAME, PROXY_URL, SITE_URL, Testbed

_FIRST_RAY_WITH_UV = Version("2.40")
_INDEX = f"{SITE_URL}/simple"
_SETTINGS = {
    "PIP_INDEX_URL": _INDEX,
    # The image's further indexes are out of reach, and each would cost minutes of retries.
    "PIP_EXTRA_INDEX_URL": _INDEX,
    "PIP_TRUSTED_HOST": OUTSIDE_NAME,
    "UV_DEFAULT_INDEX": _INDEX,
    "UV_INDEX": _INDEX,
}


@check("runtime-pip", position=100, needs=["node"], after=["client"], usually=11)
def test_a_runtime_env_installs_from_a_private_index(testbed: Testbed, note: Note) -> None:
    image = testbed.image
    image.skip_without("default")
    settings = testbed.pod.probe("installers", "pip cannot read its settings")
    has_uv = "uv" in image.main.versions and Version(image.ray) >= _FIRST_RAY_WITH_UV
    _compare_indexes(image, settings, has_uv)
    installers = ["pip", "uv"] if has_uv else ["pip"]
    variables = _SETTINGS | ({"PIP_PROXY": PROXY_URL} if settings["pip_proxy"] else {})
    _ = testbed.outside
    for installer in installers:
        testbed.head.run_task(
            f"a runtime env cannot install with {installer}",
            {installer: ["imagebuild-private==1.0"], "env_vars": variables},
            on=testbed.pod.address,  # The worker may have joined.
            imports=["imagebuild_private"],
        )
    configured = f"; the image's index is {redact(settings['pip'])}" if settings["pip"] else ""
    note(f"a wheel from a private index installs with {' and '.join(installers)}{configured}")


def _compare_indexes(image: InspectedImage, settings: dict[str, Any], has_uv: bool) -> None:
    remedy = image.remedy(
        spec="name the index with [runtime] pip-index in {spec} alone, then run imagebuild build",
        dockerfile="set PIP_INDEX_URL and UV_DEFAULT_INDEX to the same address in the image's ENV",
    )
    if settings["no_index"]:
        raise Failure("pip is set to use no index", "remove PIP_NO_INDEX, or no-index from pip.conf")
    in_spec = image.target.definition.spec.runtime.pip_index if image.target else None
    if not (wanted := in_spec or settings["pip"] or next(iter(settings["uv"]), None)):
        return
    used = {"pip": [settings["pip"] or settings["pip_default"]]}
    if in_spec or has_uv:
        used["uv"] = settings["uv"]
    for installer, indexes in used.items():
        if wanted.rstrip("/") not in [index.rstrip("/") for index in indexes]:
            actual = indexes[0] if indexes else "its default index"
            raise Failure(f"the configured index is {wanted}, but {installer} would use {actual}", remedy)
