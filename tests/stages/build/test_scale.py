import json

import pytest

from builder.adapters.engine import connect
from builder.model.layering import MAX_LAYERS
from tests.stages.refresh.toys import Index

pytestmark = [pytest.mark.engine, pytest.mark.online, pytest.mark.slow]


def test_a_thousand_packages_lock_build_and_are_installed(imagebuild, tmp_path):
    names = [f"toy-{number}" for number in range(1000)]
    (tmp_path / "images").mkdir()
    spec = f'python = "3.11"\n[ray]\nversion = "2.61.0"\nextras = []\n[packages]\npip = {json.dumps(names)}\n'
    (tmp_path / "images/test-scale.toml").write_text(spec)
    with Index() as index:
        index.release("ray", "2.61.0")
        for number, name in enumerate(names):
            index.release(name, "1.0", needs=names[number // 2 : number][:2])
        built = imagebuild(tmp_path, "build", "--json", env={"IMAGEBUILD_PIP_MIRROR": index.url})
    (image,) = built.ok().json["images"]
    try:
        assert len(image["layers"]) <= MAX_LAYERS
        imagebuild(tmp_path, "verify", "--check", "requirements").ok()
    finally:
        connect().remove_image(image["tag"])
