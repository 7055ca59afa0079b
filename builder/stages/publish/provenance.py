"""SLSA provenance: what an image was built from. It holds no time, so it is the same on each push."""

import os
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

from builder.adapters.checkout import Revision
from builder.model.oci_documents import Member
from builder.model.target import Target
from builder.stages.plan.configuration import HERMETIC_LABEL

BUILD_TYPE = "urn:imagebuild:build:v1"
# For each CI system, the name of its pipeline and of one run of it, from the variables that it sets.
_CI = (
    (
        "{GITHUB_SERVER_URL}/{GITHUB_WORKFLOW_REF}",
        "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}/attempts/{GITHUB_RUN_ATTEMPT}",
    ),
    ("{CI_PROJECT_URL}//{CI_CONFIG_PATH}", "{CI_PIPELINE_URL}"),
)


def provenance(
    images: Sequence[tuple[Member, Target]], revision: Revision | None, *, built_elsewhere: bool
) -> dict[str, Any]:
    """The predicate for one platform's image, or for an index of several."""
    targets = [target for _, target in images]
    name = targets[0].name
    locks = [
        {
            "name": f"lockfiles/{name}/{each.platform.folder}/lock.json",
            "digest": {"sha256": each.lock.checksum},
        }
        for each in targets
    ]
    files = {file.sha256: file for target in targets for file in target.lock.files()}
    locked = [
        {"name": f"{file.source}/{file.file}", "digest": {"sha256": key}} for key, file in files.items()
    ]
    return {
        "buildDefinition": {
            "buildType": BUILD_TYPE,
            "externalParameters": {
                "spec": f"images/{name}.toml",
                "platforms": [target.platform for target in targets],
            },
            "internalParameters": {
                "hermetic": all(member.config.label(HERMETIC_LABEL) != "false" for member, _ in images),
                "builtElsewhere": built_elsewhere,
            },
            "resolvedDependencies": [*([_source(revision)] if revision else []), *locks, *locked],
        },
        "runDetails": _run_details(os.environ),
    }


def _source(revision: Revision) -> dict[str, Any]:
    return {
        "name": "source",
        "digest": {"gitCommit": revision.commit},
        "annotations": {"uncommittedChanges": revision.has_changes},
    } | ({"uri": f"git+{revision.remote}"} if revision.remote else {})


def _run_details(variables: Mapping[str, str]) -> dict[str, Any]:
    builder = {"id": "urn:imagebuild:local", "version": {"imagebuild": version("imagebuild")}}
    for pipeline, run in _CI:
        try:
            metadata = {"invocationId": run.format_map(variables)}
            return {"builder": builder | {"id": pipeline.format_map(variables)}, "metadata": metadata}
        except KeyError:
            continue
    return {"builder": builder}
