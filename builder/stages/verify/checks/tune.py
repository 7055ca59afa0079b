"""Check Ray Tune with a search of two trials."""

from builder.stages.verify.definitions import Note, check
from builder.stages.verify.testbed import Testbed


@check("tune", position=92, needs=["node"], after=["data"], seconds=180)
def test_a_search_finds_its_best_trial(testbed: Testbed, note: Note) -> None:
    testbed.image.skip_without("tune")
    testbed.head.pod.probe("tune", "Ray Tune fails")
    note("a search of two trials finds the better one, and its checkpoint")
