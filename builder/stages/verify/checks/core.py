"""Check Ray Core beyond a first task. Unlike `node`, a failure here does not stop the other checks."""

from builder.stages.verify.definitions import Note, check
from builder.stages.verify.node import Node


@check("core", position=55)
def test_tasks_actors_and_objects_work(node: Node, note: Note) -> None:
    node.pod.probe("core", "Ray Core fails")
    note("tasks, large objects, placement groups, and plain and async actors work")
