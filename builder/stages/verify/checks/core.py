"""Check Ray Core beyond a first task. Unlike `node`, a failure here does not stop the other checks."""

from builder.model.runtime import preloading
from builder.stages.verify.definitions import Failure, Note, check
from builder.stages.verify.inspection import InspectedImage
from builder.stages.verify.node import Node
from builder.stages.verify.pod import Crash


@check("core", position=55, needs=["node"], after=["client"], usually=4)
def test_tasks_actors_and_objects_work(node: Node, image: InspectedImage, note: Note) -> None:
    try:
        node.pod.probe("core", "Ray Core fails")
    except Crash as crash:
        if "an async actor" in crash.what and "The actor died" in crash.output:
            _blame_pyarrow(node, image, crash)
        raise
    note("tasks, large objects, placement groups, and plain and async actors work")


def _blame_pyarrow(node: Node, image: InspectedImage, crash: Crash) -> None:
    for name, module in preloading(image.main.versions).items():
        if module not in node.pod.host().environment().get(name, "").split(","):
            raise Failure(
                f"{crash.what}, which dies",
                image.remedy(
                    spec=f"run imagebuild build; if {{spec}} sets {name}, add {module} to it",
                    dockerfile=f"set {name}={module} in the image's ENV",
                ),
                cause=f"Ray {image.ray} imports {module} on an async actor's stack, which is too small",
                package=image.main.package(module),
            ) from None
