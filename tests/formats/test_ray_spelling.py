import pytest

from builder.errors import InputError
from builder.model.manifests import CheckOptions, PinOptions
from builder.stages.manifests.check import check_manifests
from builder.stages.manifests.pin import pin_manifests
from tests.stages.manifests.samples import CLUSTER, REF, target, write

MISTAKES = [
    ("kind: RayCluster", "kind: raycluster", 2, "case matter", "Write RayCluster."),
    ("kind: RayCluster", "kind: RayClustr", 2, "misspelt", "Write RayCluster."),
    ("kind: RayCluster", "kind: \u201cRayCluster\u201d", 2, "misspelt", "Write RayCluster."),
    ("kind: RayCluster", "kind: RayCluster\u00a0", 2, "no-break space", "plain spaces"),
    ("kind: Ray", "kind: \uff32\uff41\uff59", 2, "misspelt", "Write RayCluster."),
    ("kind: RayCluster", "Kind: RayCluster", 2, "case matter", "Write kind."),
    ("kind: RayCluster", "", 1, "has no kind", "RayCluster, RayService"),
    ("  workerGroupSpecs", "  workergroupspecs", 15, "case matter", "Write workerGroupSpecs."),
    ("- image:", "- Image:", 21, "case matter", "Write image."),
    ("  workerGroupSpecs", "\u00a0\u00a0workerGroupSpecs", 15, "no-break space", "plain spaces"),
    ("kind: RayCluster", "kind:\u00a0RayCluster", 3, "not valid YAML", "no-break space"),
    ("apiVersion", "```yaml\napiVersion", 1, "not valid YAML", "Markdown"),
]


@pytest.mark.parametrize(("right", "wrong", "line", "cause", "remedy"), MISTAKES)
def test_a_mistyped_resource_is_named_even_in_a_folder(tmp_path, right, wrong, line, cause, remedy):
    good = write(tmp_path, CLUSTER, "a.yaml")
    bad = write(tmp_path, CLUSTER.replace(right, wrong), "b.yaml")
    for run in (
        lambda: pin_manifests(PinOptions([tmp_path], REF), []),
        lambda: check_manifests(CheckOptions([bad], skip_unrelated=True), [target()]),
    ):
        with pytest.raises(InputError, match=cause) as raised:
            run()
        assert (raised.value.origin.file, raised.value.origin.line) == (bad, line)
        assert remedy in raised.value.remedy
    assert good.read_text() == CLUSTER


@pytest.mark.parametrize(
    "text",
    [
        "apiVersion: example.com/v1\nkind: rayjob\nspec: {a: 1}\n",
        "apiVersion: ray.io/v1\nkind: RayClusterPool\nspec: {a: 1}\n",
        "kind: component\nrun: {kind: rayjob}\n",
    ],
)
def test_another_tools_kind_is_left_alone(tmp_path, text):
    assert check_manifests(CheckOptions([write(tmp_path, text)], skip_unrelated=True), [target()]) == []
