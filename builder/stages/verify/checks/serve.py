"""Check Serve with a FastAPI ingress. It gets pickled, which new releases of packages have broken."""

from builder.stages.verify.definitions import Failure, Note, check
from builder.stages.verify.testbed import Testbed


@check("serve", position=80, needs=["node"])
def test_a_fastapi_ingress_answers(testbed: Testbed, note: Note) -> None:
    testbed.image.skip_without("serve")
    if (answer := testbed.head.pod.probe("serve", "a FastAPI ingress cannot be served")) != 42:
        raise Failure(f"the ingress answered {answer!r} in place of 42", "read Serve's logs")
    note(f"an ingress answers, with {testbed.image.main.package('fastapi')}")
