"""`verify --manifest`, and the example that the manual walks through."""

import json
import shutil

import jsonschema
import pytest
import yaml

from builder.model.platform import Platform
from tests.conftest import REPOSITORY
from tests.stages.manifests.samples import REF
from tests.stages.verify.conftest import failure

EXAMPLE = REPOSITORY / "examples"
SERVICE = (EXAMPLE / "k8s/rayservice.yaml").read_text()


def test_the_example_is_valid_against_the_rayservice_schema(corpus):
    definition = yaml.load((corpus / "crds/ray-project__rayservices.yaml").read_text(), yaml.CSafeLoader)
    [version] = [each for each in definition["spec"]["versions"] if each["name"] == "v1"]
    # Kubernetes drops unknown keys without a word, so they are refused here.
    strict = json.loads(
        json.dumps(version["schema"]["openAPIV3Schema"]),
        object_hook=lambda part: {"additionalProperties": False} | part if "properties" in part else part,
    )
    jsonschema.Draft4Validator(strict).validate(yaml.safe_load(SERVICE))


@pytest.mark.online
def test_check_finds_nothing_in_the_pinned_example(imagebuild, tmp_path):
    project = shutil.copytree(EXAMPLE, tmp_path / "example")
    imagebuild(project, "lock").ok()
    imagebuild(project, "pin", "k8s", "--name", "scorer", "--image", REF).ok()
    assert imagebuild(project, "check", "k8s", "--name", "scorer", "--json").ok().json["findings"] == []


@pytest.mark.engine
@pytest.mark.online
class TestOnRayServeWithTheExamplesApp:
    @pytest.fixture(scope="class")
    @classmethod
    def run_service(cls, verify, derive, tmp_path_factory):
        files = {f"/app/scorer/{file.name}": file.read_text() for file in EXAMPLE.glob("app/scorer/*.py")}
        image = derive(files=files, variables={"PYTHONPATH": "/app"})

        def run(old, new):
            text = SERVICE.replace("conda: scoring", "conda: minimal-example")
            assert old in text
            path = tmp_path_factory.mktemp("service") / "service.yaml"
            path.write_text(text.replace(old, new))
            return verify("--image", image, "--manifest", path, only=["manifest"])

        return run

    def test_an_app_runs_in_its_env_with_the_heads_variables_whatever_resources_it_asks_for(
        self, run_service
    ):
        greedy = "num_cpus: 96\n              num_gpus: 2\n              accelerator_type: A100\n"
        run = run_service("num_cpus: 0.5\n", greedy + "              resources: {big: 1}\n").ok()
        assert run.checks["manifest"]["detail"] == "running: scorer"

    def test_a_wrong_import_path_fails_with_the_import_error(self, run_service):
        said = failure(run_service("scorer.app:app", "scorer.ap:app"), "manifest")
        assert "service.yaml:9: " in said
        assert "ModuleNotFoundError: No module named 'scorer.ap'" in said
        assert "correct import_path" in said

    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("old", "new", "words"),
        [
            ("scorer.app:app", "scorer.app:application", "has no attribute 'application'"),
            ("conda: minimal-example", "conda: absent", "its runtime env cannot be set up"),
            ("num_replicas: 2", "num_replicas: few", "Serve refuses the config"),
            ('value: "1000"', "valueFrom: {secretKeyRef: {}}", "without POINTS_PER_WORD"),
        ],
        ids=["attribute", "env", "config", "secret"],
    )
    def test_other_mistakes_are_told_apart(self, run_service, old, new, words):
        assert words in failure(run_service(old, new), "manifest")

    def test_the_check_without_a_manifest_is_bad_usage(self, verify, serve_image):
        run = verify("--image", serve_image["tag"], only=["manifest"])
        assert (run.code, "--manifest" in run.json["error"]["remedy"]) == (2, True)


@pytest.mark.slow
@pytest.mark.engine
@pytest.mark.online
@pytest.mark.parametrize("ray", ["2.61.0", "2.44.1"])
def test_the_example_passes(imagebuild, verify, tmp_path, ray):
    project = shutil.copytree(EXAMPLE, tmp_path / "example")
    spec, here = project / "images/scorer.toml", ("--platform", Platform.of_machine())
    spec.write_text(spec.read_text().replace("2.61.0", ray))
    imagebuild(project, "build", *here).ok()
    run = verify(*here, "--manifest", "k8s/rayservice.yaml", only=["manifest"], project=project).ok()
    assert (run.report["ray"], run.checks["manifest"]["detail"]) == (ray, "running: scorer")
