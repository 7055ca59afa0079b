"""Check Ray Data, which leans on details of pandas, pyarrow and numpy that their new releases change."""

from builder.stages.verify.definitions import Note, check
from builder.stages.verify.testbed import Testbed


# This check, `tune`, `train` and `rllib` each want all of the head's CPUs, so they take turns.
@check("data", position=90, needs=["node"], after=["client"], seconds=180)
def test_datasets_are_read_transformed_and_written(testbed: Testbed, note: Note) -> None:
    testbed.image.skip_without("data")
    testbed.head.pod.probe("dataset", "Ray Data fails")
    packages = testbed.image.main.describe("pyarrow", "pandas", "numpy")
    note(f"batches, files, tensors and shuffles work, with {packages}")
