"""A project whose images need no build, and what a registry says of their images."""

import json
import shutil

import requests

from builder import pipeline
from builder.adapters.cache import Cache
from builder.model import oci
from builder.project import Project
from builder.stages.build.oci_layout import write_oci_layout
from tests.conftest import REPOSITORY
from tests.samples import write_files
from tests.servers import PASSWORD, USER
from tests.stages.publish.test_publish import sealed

MANIFEST = (REPOSITORY / "examples/k8s/rayservice.yaml").read_text()
PINS, LOCKS = "imagebuild/pin-manifests", "imagebuild/refresh-locks"

# `build` gives a prepared image, and `verify` fails for the one that the file `broken` names.
# The samples' locked files take gigabytes, so they are stored only if the file `with-sources` exists.
_IMAGEBUILD = """
image="$FOLDER/images/$2-${ARCH:-$IMAGEBUILD_ARCH}"
[[ "$*" != *--sources-to* || -f "$FOLDER/with-sources" ]] || set -- "${@:1:$#-2}"
case "$*" in
  build*--oci*) mkdir -p "$(dirname "${@: -1}")"; cp -R "$image" "${@: -1}" ;;
  build*) jq '{images: .manifests}' "$image/index.json" ;;
  verify*) ! grep -qsx "${image##*/}" "$FOLDER/broken" ;;
  push*--platform*) PATH=${PATH#*:} imagebuild "$@" --from "$image" ;;
  "list --json") cat "$FOLDER/list.json" ;;
  *) PATH=${PATH#*:} imagebuild "$@" ;;
esac"""
_DOCKER_LOGIN = """mkdir -p "$DOCKER_CONFIG"
jq -n --arg host "$2" --arg login "$4:$(cat)" '{auths: {($host): {auth: $login | @base64}}}' \\
  > "$DOCKER_CONFIG/config.json"
"""


def with_prepared_images(system, folder, registry):
    """A runner for ray-serve on two platforms and for the CUDA image, and the digest that each should get."""
    project = folder / "project"
    for name in ("images", "lockfiles"):
        shutil.copytree(REPOSITORY / name, project / name)
    spec = project / "images/ray-torch-cuda.toml"
    spec.write_text(spec.read_text().replace("default = false\n", ""))
    pods = {"images/pod.yaml": "", "images/ray-torch-cuda.pod.yaml": ""}
    write_files(project, {"deploy/ray-serve/service.yaml": MANIFEST, **pods})
    return prepared(system, project, registry)


def prepared(system, project, registry):
    """A runner whose builds give small images, and the digest that each image of the project should get."""
    folder = project.parent
    pipeline.init_gitlab(Project(project))
    listed, cache, images = pipeline.list_images(Project(project)), Cache(folder / "cache"), {}
    for each in listed:
        name = f"{each.name}-{each.platform.arch}"
        checksum = Project(project).read_lock(each.name, each.platform).checksum
        image = sealed(
            cache, name, platform=each.platform, labels={"dev.imagebuild.lock": f"sha256:{checksum}"}
        )
        images.setdefault(each.name, []).append(image)
        write_oci_layout(cache, each.name, [image], folder / "images" / name)
    (folder / "list.json").write_text(json.dumps({"images": list(map(vars, listed))}))
    runner = system(folder, project, registry)
    runner.stand_in("imagebuild", f"FOLDER={folder}{_IMAGEBUILD}")
    runner.stand_in("docker", _DOCKER_LOGIN)
    return runner, {name: oci.digest_of(oci.top_document(each)[0]) for name, each in images.items()}


def _get(registry, path):
    session = requests.Session()
    session.auth, session.trust_env = (USER, PASSWORD), False
    accepted = {"Accept": f"{oci.MANIFEST_TYPE}, {oci.INDEX_TYPE}"}
    return session.get(f"http://{registry}/v2/team/app/{path}", headers=accepted)


def tags(registry, name):
    """Each tag of the image, with its digest."""
    return {
        tag: oci.digest_of(_get(registry, f"{name}/manifests/{tag}").content)
        for tag in _get(registry, f"{name}/tags/list").json().get("tags") or ()
    }


def assert_sources_are_stored(registry, root):
    """A tagged manifest lists each file of each of the project's locks."""
    project, name = Project(root), "imagebuild-sources"
    manifests = [_get(registry, f"{name}/manifests/{tag}").json() for tag in tags(registry, name)]
    stored = {layer["digest"] for manifest in manifests for layer in manifest.get("layers", ())}
    for each in pipeline.list_images(project):
        assert stored >= {
            f"sha256:{file.sha256}" for file in project.read_lock(each.name, each.platform).files()
        }
