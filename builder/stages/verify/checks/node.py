"""Check the head before and after a task, since `ray start` exits 0 even if an agent is about to die."""

from builder.stages.verify.definitions import Note, check
from builder.stages.verify.node import Node


@check("node", position=40, usually=13)
def test_a_head_starts_runs_a_task_and_stays_up(node: Node, note: Note) -> None:
    node.run_task("a task does not return")
    node.wait_until_healthy("the head does not stay up")
    if node.has_dashboard:
        note("a head starts, its agents and dashboard stay up, and a task returns")
    else:
        note("a head starts and a task returns; without ray[default] there is no dashboard")
