import pytest

from builder.adapters.engine import connect
from tests.apt_repositories import ARCH, Key, Repository, deb

pytestmark = [pytest.mark.engine, pytest.mark.online, pytest.mark.slow]


def test_a_vendors_package_and_a_deb_are_installed_and_the_repository_is_not(serve, tmp_path):
    serve.rename("test-vendor")
    tool = deb(
        "tool", "1:1.0", arch=ARCH, depends="file", files={"usr/bin/tool": "#!/bin/sh\nfile -b /etc\n"}
    )
    script = {"DEBIAN/postinst": "#!/bin/sh\ntool > /etc/from-plugin\n"}
    plugin = deb("plugin", pre_depends="tool", compression="zstd", files=script)
    (serve.root / "images/plugin.deb").write_bytes(plugin.content)
    with Repository(Key(tmp_path)) as vendor:
        (serve.root / "images/acme.asc").write_bytes(vendor.add(tool).key.armoured)
        source = {"name": "acme", "url": vendor.url, "suite": "stable", "key": "acme.asc"}
        serve.set(sources={"apt": [source]}, packages={"apt": ["plugin.deb"]})
        serve.run("lock").ok()
        tag = serve.run("build", "--json", "--locked").ok().json["images"][0]["tag"]
    try:
        with connect().container(tag, ["sleep", "60"]) as container:
            assert container.run(["cat", "/etc/from-plugin"]).stdout == "directory\n"
            assert not container.run(["grep", "-rs", vendor.address, "/etc", "/var/lib"]).stdout
    finally:
        connect().remove_image(tag)
