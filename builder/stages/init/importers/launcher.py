"""The YAML of Ray's cluster launcher, `ray up`."""

import posixpath
import re
from pathlib import Path

from builder.errors import Origin
from builder.formats.requirements import name_of
from builder.formats.yaml_tree import Value
from builder.model.definition import Located
from builder.model.layout import MAIN
from builder.model.platform import Platform
from builder.stages.init.importers.commands import ScriptReader
from builder.stages.init.importers.draft import Draft
from builder.stages.init.importers.official_images import add_image

# The SDKs that the autoscaler imports on the head, taken from Ray's defaults.yaml for each provider.
_SDKS = {
    "aws": ("boto3",),
    "gcp": ("google-api-python-client", "google-auth-httplib2", "cryptography"),
    "azure": (
        *("azure-cli-core", "azure-identity", "azure-mgmt-compute", "azure-mgmt-network"),
        *("azure-mgmt-resource", "azure-mgmt-msi", "msrestazure"),
    ),
    "aliyun": ("aliyun-python-sdk-core", "aliyun-python-sdk-ecs"),
    "local": (),
}
_SETUP = ("setup_commands", "head_setup_commands", "worker_setup_commands")
_START = ("head_start_ray_commands", "worker_start_ray_commands")
_GRAVITON = re.compile(r"[a-z]+\dg[a-z]*\..+")
_DEFAULTED = re.compile(r"""\{\{[^{}\n]*\|\s*default\(["']?([^"'{}\n]*)["']?\)\s*\}\}""")


def with_defaults(draft: Draft, text: str) -> str:
    """Replace Jinja expressions with their defaults. Ray's release tests use such launcher templates."""

    def default(found: re.Match[str]) -> str:
        origin = Origin(draft.file, text.count("\n", 0, found.start()) + 1)
        draft.note(f"took the default of {found[0]}", origin)
        return found[1]

    return _DEFAULTED.sub(default, text)


def import_launcher(draft: Draft, root: Value) -> None:
    docker, node_types = root["docker"], list(root["available_node_types"])
    images = [docker[key] for key in ("image", "head_image", "worker_image")]
    images += [node_type["docker"]["worker_image"] for node_type in node_types]
    for image in {image.text: image for image in reversed(images) if image}.values():
        add_image(draft, Located(image.text, image.origin))
    if any(images):
        for command in root["initialization_commands"]:
            draft.leave(Located(command.text, command.origin), "it prepares the VM, outside the container")
    else:
        change = "add docker: {image: REF, container_name: ray}, with the REF that imagebuild push prints"
        draft.edit(Located("", Origin(draft.file)), f"{change}; the VM needs Docker")
        _read_commands(draft, root, root["initialization_commands"])
    for image in filter(None, images):
        draft.edit(Located(image.text, image.origin), "replace it: imagebuild pin FILE --image REF")
    for commands in [*map(root.at, _SETUP), *(each["worker_setup_commands"] for each in node_types)]:
        _read_commands(draft, root, commands)
    if absent := [key for key in _SETUP[:2] if root[key].node is None]:
        added = " and ".join(f"{key}: []" for key in absent)
        draft.edit(Located("", Origin(draft.file)), f"add {added}, or Ray's defaults install packages")
    head_env, _ = (_read_commands(draft, root, root[key]) for key in _START)
    _add_autoscaler_needs(draft, root["provider"]["type"], head_env)
    machines = [each["node_config"]["InstanceType"].text for each in node_types]
    if any(map(_GRAVITON.fullmatch, machines)):
        draft.platforms |= {Platform.ARM64 if _GRAVITON.fullmatch(m) else Platform.AMD64 for m in machines}


def _read_commands(draft: Draft, root: Value, commands: Value) -> str:
    """Translate a list of commands, and return the env in which they start Ray."""
    ray_env, on_the_vm = MAIN, commands.key == "initialization_commands"
    unknown = "it installs no package, so it stays in the launcher file"
    if on_the_vm:
        unknown += "; move it to setup_commands if the container needs it"
    for command in commands if commands.is_list else filter(None, [commands]):
        script = ScriptReader(draft, lambda name: _locate(draft, root, name))
        script.read(command.text, command.origin_of_line, None if commands.key in _START else unknown)
        if script.baked and not script.kept:
            draft.edit(Located(command.text, command.origin), "remove this command")
        for baked in script.baked if script.kept else ():
            draft.edit(Located(baked.text, command.origin_of_line(baked.line)), "remove this part")
        ray_env = script.ray_env or ray_env
    return ray_env


def _locate(draft: Draft, root: Value, name: str) -> Path | None:
    """Find the local file that `file_mounts` copies to this path on a node."""

    def on_node(path: str) -> Path:
        return Path(posixpath.normpath(posixpath.join("~", re.sub(r"^(~|/home/[^/]+)/?", "", path))))

    for mount in root["file_mounts"]:
        if on_node(name).is_relative_to(on_node(mount.key)):
            path = (draft.file.parent / mount.text / on_node(name).relative_to(on_node(mount.key))).absolute()
            if path.exists():
                return path
    return None


def _add_autoscaler_needs(draft: Draft, provider: Value, env: str) -> None:
    draft.apt.append("openssh-client")
    if provider.text not in _SDKS:
        draft.leave(Located(f"type: {provider.text}", provider.origin), "add this provider's SDK to pip")
    request = draft.env(env).request
    have = set(map(name_of, [*request.pip, *request.conda]))
    added = [name for name in _SDKS.get(provider.text, ()) if name not in have]
    request.pip += [Located(name, provider.origin) for name in added]
    draft.note(f"added {', '.join(['openssh-client', *added])}, which the head needs to start workers")
