"""Check Ray Data with a round trip from Arrow to pandas, which shows whether they suit numpy and Ray."""

from builder.stages.verify.definitions import Failure, Note, check
from builder.stages.verify.testbed import Testbed

_ROWS = 8


@check("data", position=90, needs=["node"])
def test_a_small_dataset_is_transformed(testbed: Testbed, note: Note) -> None:
    testbed.image.skip_without("data")
    total = testbed.head.pod.probe("dataset", "a small dataset cannot be transformed", rows=_ROWS)
    if total != (right := 2 * sum(range(_ROWS))):
        raise Failure(
            f"a dataset sums to {total} in place of {right}", "try other releases of pyarrow and pandas"
        )
    main = testbed.image.main
    note(f"a dataset is transformed, with {main.package('pyarrow')} and {main.package('pandas')}")
