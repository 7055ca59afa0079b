"""Ray's raylet blames grpcio for many deaths. This check tells whether grpcio really is at fault."""

import pytest

from builder.stages.verify.definitions import Failure, Note, check
from builder.stages.verify.testbed import Testbed


@check("grpcio", position=30, usually=3)
def test_grpcio_suits_ray_and_carries_a_call(testbed: Testbed, note: Note) -> None:
    image, proven = testbed.image, []
    for env in (env for env in image.envs if "ray" in env.versions):
        for unmet in env.unmet(image.extras(env)):
            if unmet.requirement.name == "grpcio" and unmet.by.partition("[")[0] == "ray":
                raise Failure(f"in {env.name}, {unmet}", f'install "{unmet.wanted}"', package=unmet.found)
        if grpcio := env.package("grpcio"):
            failing = f"a gRPC call fails in {env.name}"
            if (answer := testbed.pod.probe("grpc_call", failing, python=env.python)) != "pong":
                raise Failure(f"{failing}: it returned {answer!r}", "reinstall grpcio and protobuf")
            proven.append(f"{grpcio.version} in {env.name}")
    if not proven:
        pytest.skip("grpcio is absent, and Ray without extras does not need it")
    note(f"a call succeeds with {', '.join(proven)}")
