"""Read what is needed to run a RayService locally: its Serve config and its head's variables."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from builder.errors import InputError, Origin
from builder.formats.manifest_files import read_manifest
from builder.formats.ray_resources import HEAD, Resource, container_variables, resources_in
from builder.formats.yaml_tree import Value


@dataclass(frozen=True)
class Application:
    name: str
    import_path: str
    origin: Origin


@dataclass(frozen=True)
class RayService:
    name: str
    origin: Origin
    config: dict[str, Any]
    """All of `serveConfigV2`, as Serve's REST API takes it."""
    applications: list[Application]
    variables: dict[str, str]
    """The head container's literal variables."""
    unknown_variables: list[str]
    """The variables that only a cluster can resolve, from a Secret, a ConfigMap or the pod."""
    resources: list[str]
    """The names of the custom resources that its groups give their nodes."""


def read_ray_services(path: Path) -> list[RayService]:
    """Every RayService in the file; there is at least one."""
    text = read_manifest(path).text
    resources = [resource for document in text.documents for resource in resources_in(document)]
    if services := [_service(resource) for resource in resources if resource.kind == "RayService"]:
        return services
    raise InputError("there is no RayService in it", "Name the file that has one.", Origin(text.file))


def _service(resource: Resource) -> RayService:
    string = resource.root["spec"]["serveConfigV2"]
    listed = string.embedded()["applications"]
    remedy = "Write serveConfigV2: | and below it the output of `serve build`."
    if not listed.is_list or not list(listed):
        raise InputError("serveConfigV2 lists no applications", remedy, string.origin)
    for entry in listed:
        if not entry["import_path"].text:
            raise InputError("this application has no import_path", "Write it as module:app.", entry.origin)
    try:
        # KubeRay sends the config as JSON, so YAML dates become strings.
        config = json.loads(json.dumps(yaml.load(string.text, yaml.CSafeLoader), default=str))
    except (yaml.YAMLError, TypeError, ValueError) as error:
        problem = getattr(error, "problem", error)
        raise InputError(f"serveConfigV2 cannot be read: {problem}", remedy, string.origin) from None
    head = next((container for container in resource.containers if container.group == HEAD), None)
    variables = container_variables(head) if head else {}
    return RayService(
        resource.root["metadata"]["name"].text,
        resource.root.origin,
        config,
        [Application(app["name"].text or "default", app["import_path"].text, app.origin) for app in listed],
        {name: value for name, value in variables.items() if value is not None},
        [name for name, value in variables.items() if value is None],
        _custom_resources(resource.root["spec"]["rayClusterConfig"]),
    )


def _custom_resources(cluster: Value) -> list[str]:
    """The names of all custom resources. `rayStartParams` has them as shell-quoted JSON."""
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    texts = (group["rayStartParams"]["resources"].text.replace("\\", "") for group in groups)
    in_params = {name for text in texts for name in re.findall(r'"([^"{},]+)"\s*:', text)}
    return sorted(in_params | {amount.key for group in groups for amount in group["resources"]})
