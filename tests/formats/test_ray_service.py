import pytest

from builder.errors import InputError
from builder.formats.ray_service import read_ray_services
from tests.stages.manifests.samples import CLUSTER, service, write


def test_a_service_is_read_with_its_lines_and_literal_variables(tmp_path):
    env = "[{name: A, value: a}, {name: B, value: $(A)-$$(A)}, {name: C, valueFrom: {fieldRef: {}}}]"
    [read] = read_ray_services(write(tmp_path, service("{config: {setup_timeout_seconds: 5}}", env)))
    assert [(app.name, app.import_path, app.origin.line) for app in read.applications] == [
        ("score", "scorer:app", 5)
    ]
    assert read.config["applications"][0]["runtime_env"] == {"config": {"setup_timeout_seconds": 5}}
    assert (read.variables, read.unknown_variables) == ({"A": "a", "B": "a-$(A)"}, ["C"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLUSTER, "no RayService"),
        ("kind: RayService\n", "no applications"),
        (service().replace("import_path", "path"), ":5: this application has no import_path"),
        (service("[unclosed"), ":7: this is not valid YAML"),
        (service("!thing x"), "cannot be read"),
    ],
)
def test_a_service_that_cannot_run_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_ray_services(write(tmp_path, text))


def test_custom_resources_are_read_through_their_shell_quoting(tmp_path):
    params = r"""rayStartParams: {resources: '"{\"tier:small\": 1, \"zone\": 1}"'}"""
    text = service().replace("      template:", f"      {params}\n      template:")
    assert read_ray_services(write(tmp_path, text))[0].resources == ["tier:small", "zone"]
