"""A cause is true: a row is cited only for its own extra and symptom, and nothing is made up."""

from types import SimpleNamespace

import pytest

from builder.model.checks import Package
from builder.stages.verify.advice import Blame, Symptom, advise
from builder.stages.verify.environment import InstalledEnv
from builder.stages.verify.inspection import InspectedImage

LABEL = "AttributeError: 'FieldDescriptor' object has no attribute 'label'"
PROTOBUF = Package("protobuf", "7.34.0")


def image(ray, *extras, inputs=(), **versions):
    main = InstalledEnv(
        "main", "/", "python", {"python_full_version": "3.11.9"}, {"ray": ray, **versions}, {}
    )
    return InspectedImage(
        None, SimpleNamespace(ray=SimpleNamespace(extras=extras), inputs=inputs), main, {}, None
    )


def advice(image, output, blame=None):
    return advise(image, Symptom(f"it fails ({output})", output, blame=blame))


def test_a_row_is_cited_for_its_extra_and_its_symptom():
    failure = advice(image("2.54.0", "serve", protobuf="7.34.0"), LABEL)
    assert failure.cause == "protobuf 7.34.0 does not work with Ray 2.54.0 (known as protobuf-field-label)"
    assert failure.package == PROTOBUF


@pytest.mark.parametrize(("extra", "output"), [("default", LABEL), ("serve", "TypeError: something else")])
def test_a_row_is_not_cited_for_another_extra_or_symptom(extra, output):
    failure = advice(image("2.54.0", extra, protobuf="7.34.0"), output, Blame(PROTOBUF))
    assert failure.cause == "the exception comes from protobuf 7.34.0"


def test_a_remedy_avoids_every_row_of_the_package():
    failure = advice(
        image("2.55.1", "serve", fastapi="0.140.0"), "TypeError: cannot pickle '_thread.lock' object"
    )
    assert "fastapi-ingress-lock" in failure.cause
    assert 'add "fastapi<0.137' in failure.remedy


def test_two_packages_that_do_not_fit_are_both_named():
    old = Package("opentelemetry-proto", "1.11.1")
    failure = advice(image("2.61.0"), "TypeError: too old", Blame(old, user=old, used=PROTOBUF))
    assert failure.cause.startswith("opentelemetry-proto 1.11.1 does not work with protobuf 7.34.0")
    assert '"protobuf<7.34.0"' in failure.remedy
    assert '"opentelemetry-proto>1.11.1"' in failure.remedy


def test_a_missing_module_is_the_cause_and_not_the_package_that_wants_it():
    failure = advice(image("2.61.0"), "ModuleNotFoundError: No module named 'six'", Blame(PROTOBUF))
    assert failure.cause == "protobuf 7.34.0 needs six, which the image does not have"


def test_an_unknown_cause_is_called_unknown():
    failure = advice(image("2.61.0"), "AssertionError: got 1 in place of 2")
    assert (failure.cause, failure.package) == ("the cause is unknown", None)


@pytest.mark.parametrize(
    ("ray", "inputs", "suggested"),
    [("2.44.1", {}, True), ("2.44.1", {"ray.dependencies": ""}, False), ("2.99.0", {}, False)],
)
def test_an_old_ray_is_offered_the_packages_of_its_day(ray, inputs, suggested):
    remedy = advice(image(ray, inputs=inputs), "KeyError: 1").remedy
    assert ('dependencies = "contemporary"' in remedy) is suggested
