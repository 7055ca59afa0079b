import pytest

from builder.errors import InputError
from builder.formats.manifest_files import read_manifest
from builder.formats.yaml_tree import yaml_documents


@pytest.mark.parametrize(
    "parse",
    [
        lambda path: read_manifest(path).text.documents,
        lambda path: yaml_documents(path, path.read_text("utf-8")),
    ],
    ids=["a manifest", "another file"],
)
@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("```yaml\nkind: RayService\n```\n", "Remove the ``` lines"),
        ("apiVersion: ray.io/v1\nkind:\u00a0RayService\nspec: {}\n", "no-break space"),
        ("spec:\n\trayVersion: 2.61.0\n", "Indent with spaces"),
        ("kind: RayService\n<<<<<<< HEAD\nspec: {}\n", "merge conflict"),
        ("kind: [RayService\n", "Correct the YAML"),
    ],
)
def test_a_syntax_error_names_what_was_pasted(tmp_path, parse, text, remedy):
    path = tmp_path / "pasted.yaml"
    path.write_text(text, encoding="utf-8")
    with pytest.raises(InputError) as raised:
        parse(path)
    assert remedy in raised.value.remedy
