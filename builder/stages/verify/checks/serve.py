"""Check Serve. It pickles and rewrites a FastAPI app, which new releases of packages have often broken."""

from builder.stages.verify.definitions import Note, check
from builder.stages.verify.node import LOCAL_DASHBOARD
from builder.stages.verify.testbed import Testbed


@check("serve", position=80, needs=["node"], after=["client"], seconds=120, usually=13)
def test_applications_answer(testbed: Testbed, note: Note) -> None:
    testbed.image.skip_without("serve")
    testbed.head.pod.probe("serve", "Serve fails", dashboard=LOCAL_DASHBOARD)
    note(f"routers, bodies, streaming and composition work, with {testbed.image.main.describe('fastapi')}")
