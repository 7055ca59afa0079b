"""Check Ray Client. This runs right after `node`, since known failures hit a node's first connection."""

import secrets

from builder.stages.verify.definitions import Failure, Note, check
from builder.stages.verify.testbed import Testbed


@check("client", position=50, needs=["node"], usually=7)
def test_a_first_client_connection_runs_a_task(testbed: Testbed, note: Note) -> None:
    testbed.image.skip_without("client")
    connect_client(testbed)
    note("a first connection from another container, with a runtime env, runs a task")


def connect_client(testbed: Testbed) -> None:
    word = secrets.token_hex(4)
    found = testbed.peer.probe("client", "Ray Client fails", url=testbed.head.client_url, word=word)
    if found != [word, word]:
        raise Failure("a Ray Client task ran without its runtime env", "read ray_client_server's logs")
