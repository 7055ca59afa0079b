"""Import the Ray version and the runtime envs' packages from KubeRay resources or chart values."""

import re
from collections.abc import Sequence

from builder.errors import Origin
from builder.formats.ray_resources import Form, Resource
from builder.formats.yaml_tree import Value
from builder.model.definition import Located
from builder.model.spec_values import SAFE_NAME
from builder.stages.init.importers.conda_environment import add_environment
from builder.stages.init.importers.draft import Draft
from builder.stages.init.importers.official_images import add_image


def import_kuberay(draft: Draft, resources: Sequence[Resource]) -> None:
    for resource in resources:
        images = {
            f"{field.place['repository'].text}:{field.place['tag'].text}"
            if field.form is Form.HELM
            else field.place.text: field.place.origin
            for field in reversed(resource.images)
            if field.place
        }
        # The image goes first: it is what runs, whatever rayVersion says.
        for image, origin in reversed(images.items()):
            add_image(draft, Located(image, origin))
        if version := resource.ray_version:
            _add_ray_version(draft, version)
        if resource.kind == "RayService":
            draft.rays.append(Located("ray[serve]", resource.root["kind"].origin))
        for config in filter(None, resource.serve_configs):
            for value in config.embedded().walk(expand_aliases=False):
                if value.key == "runtime_env":
                    _add_runtime_env(draft, value)
        for env in filter(None, resource.runtime_envs):
            _add_runtime_env(draft, env.embedded())
    change = "set the image and rayVersion: imagebuild pin FILE --image REF --name NAME"
    draft.edit(Located("", Origin(draft.file)), change)


def _add_ray_version(draft: Draft, version: Value) -> None:
    if re.fullmatch(r"\d+\.\d+(\.\d+)?", version.text):
        any_patch = ".*" if version.text.count(".") == 1 else ""
        draft.rays.append(Located(f"ray=={version.text}{any_patch}", version.origin))
    else:
        draft.leave(Located(f"rayVersion: {version.text}", version.origin), "it names no release")


def _add_runtime_env(draft: Draft, runtime_env: Value) -> None:
    for value in filter(None, runtime_env):
        line = Located(f"{value.key}: {value.text}", value.origin)
        packages = value["packages"] if value.is_mapping else value
        if value.key in ("pip", "uv") and packages.is_list:
            before = len(draft.left_out)
            for package in packages:
                draft.env().add_line(Located(package.text, package.origin))
            which = "this list" if len(draft.left_out) == before else "what the spec has from this list"
            draft.edit(line, f"remove {which}")
        elif value.key == "conda" and value.is_mapping:
            application = runtime_env.parent["name"].text if runtime_env.parent is not None else ""
            name = next(filter(SAFE_NAME.fullmatch, [value["name"].text, application, "job"]))
            add_environment(draft, value, name)
            draft.edit(line, f"replace this mapping with conda: {name}")
        elif value.key in ("pip", "uv"):
            draft.leave(line, "the file is on the cluster; name your copy of it in pip-files")
        elif value.key == "conda":
            draft.leave(line, "the manifest does not say what this env holds; describe it under [envs]")
        else:
            draft.leave(Located(f"{value.key}: …", value.origin), "it stays in the manifest")
