"""Real .deb files, OpenPGP keys, and signed apt repositories on loopback.

with Repository(Key(tmp_path)) as vendor:
    vendor.add(deb("tool", "1.0", depends="libc6", files={"usr/bin/tool": "#!/bin/sh\\n"}))
    (images / "vendor.asc").write_bytes(vendor.key.armoured)
    source = {"name": "vendor", "url": vendor.url, "suite": "stable", "key": "vendor.asc"}
"""

import hashlib
import tempfile
from dataclasses import dataclass
from email.utils import formatdate
from pathlib import Path

from builder.model.platform import Platform
from tests.indexes import Files, sha256
from tests.servers import Reply, output_of

ARCH = Platform.of_machine().arch


@dataclass(frozen=True)
class Deb:
    filename: str
    control: str
    content: bytes


def deb(name, version="1.0", *, files=None, arch="all", compression="gzip", **fields):
    """`files` are executable, and `fields` go into the control file, as in `pre_depends="dpkg"`."""
    fields = {"package": name, "version": version, "architecture": arch, **fields}
    fields |= {"maintainer": "Test <test@example.com>", "description": "a sample\n with a second line"}
    control = "".join(f"{key.replace('_', '-').title()}: {value}\n" for key, value in fields.items())
    with tempfile.TemporaryDirectory() as folder:
        root, built = Path(folder, "root"), Path(folder, "built.deb")
        for path, text in {"DEBIAN/control": control, **(files or {})}.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(text)
        for path in [root, *root.rglob("*")]:
            path.chmod(0o755)
        output_of("dpkg-deb", "--root-owner-group", f"-Z{compression}", "--build", root, built)
        return Deb(f"{name}_{version.rpartition(':')[2]}_{arch}.deb", control, built.read_bytes())


class Key:
    """A new signing key, kept in a folder of its own below `folder`. Every run of gpg gets `options`."""

    def __init__(self, folder, *options, expires="never"):
        self._home, self._options = tempfile.mkdtemp(dir=folder), options
        self.gpg("--quick-generate-key", "Test <test@example.com>", "ed25519", "sign", expires)
        self.binary, self.armoured = self.gpg("--export"), self.gpg("--armor", "--export")
        listed = self.gpg("--with-colons", "--list-keys").decode().splitlines()
        self.id = next(line.split(":")[4] for line in listed if line.startswith("pub:"))

    def gpg(self, *arguments, stdin=None):
        # gpg starts an agent, which would outlive the test. Its socket needs a short path.
        with tempfile.TemporaryDirectory() as short:
            (home := Path(short, "home")).symlink_to(Path(self._home).absolute())
            options = "--batch", "--pinentry-mode=loopback", "--passphrase=", *self._options
            try:
                return output_of("gpg", "--homedir", home, *options, *arguments, stdin=stdin)
            finally:
                output_of("gpgconf", "--homedir", home, "--kill", "gpg-agent")


class Repository(Files):
    """A suite that ends in a slash makes it flat. After changing an attribute, call `publish`."""

    def __init__(self, key, suite="stable", *, component="main", arch=ARCH, **options):
        super().__init__(**options)
        self.key, self.suite, self.component, self.arch = key, suite, component, arch
        self.stanzas = {}
        """The entries of its Packages file, by each file's name."""
        self.signature = "InRelease"
        """Or "Release.gpg", or None."""
        self.fields = {}
        """More fields of its Release file."""

    def add(self, *debs):
        for each in debs:
            folder = self.suite.strip("./") if self._is_flat else f"pool/{self.component}"
            self.files[f"/{folder}/{each.filename}".replace("//", "/")] = each.content
            self.stanzas[each.filename] = (
                f"{each.control}Filename: {folder or '.'}/{each.filename}\nSize: {len(each.content)}\n"
                f"SHA512: {hashlib.sha512(each.content).hexdigest()}\nSHA256: {sha256(each.content)}\n"
            )
        return self.publish()

    def publish(self):
        folder = (
            f"/{self.suite.strip('./')}/".replace("//", "/") if self._is_flat else f"/dists/{self.suite}/"
        )
        index = "Packages" if self._is_flat else f"{self.component}/binary-{self.arch}/Packages"
        packages = "\n".join(self.stanzas.values()).encode()
        fields = {"Suite": self.suite, "Components": self.component, "Architectures": self.arch}
        fields = ({} if self._is_flat else fields) | {"Date": formatdate(usegmt=True)} | self.fields
        head = "".join(f"{name}: {value}\n" for name, value in fields.items())
        release = f"{head}SHA256:\n {sha256(packages)} {len(packages)} {index}\n".encode()
        self.files |= {folder + index: packages, f"{folder}Release": release}
        for name, option in {"InRelease": "--clearsign", "Release.gpg": "--detach-sign"}.items():
            self.files.pop(folder + name, None)
            if name == self.signature:
                self.files[folder + name] = self.key.gpg("--armor", option, stdin=release)
        return self

    @property
    def _is_flat(self):
        return self.suite.endswith("/")

    def page(self, path):
        # apt asks a flat repository for /./Packages, which a web server reads as /Packages.
        content = self.files.get(path.replace("/./", "/"))
        return super().page(path) if content is None else Reply(200, content)
