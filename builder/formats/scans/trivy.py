"""`trivy --format json`."""

from pathlib import Path
from typing import Literal

from pydantic import ConfigDict, Field
from pydantic.alias_generators import to_pascal

from builder.formats.scans.fields import Fields, Text, absolute, arch_of, title_and_lock, versions
from builder.model.scans import Ecosystem, Finding, Scan, Seen

_ECOSYSTEMS = {
    **dict.fromkeys(("debian", "ubuntu"), Ecosystem.DEBIAN),
    **dict.fromkeys(("python-pkg", "pip", "pipenv", "poetry", "uv", "pylock"), Ecosystem.PYTHON),
    "conda-pkg": Ecosystem.NATIVE,
}


class _Fields(Fields):
    model_config = ConfigDict(alias_generator=to_pascal)


class _Identifier(_Fields):
    purl: str = Field("", alias="PURL")


class _Vulnerability(_Fields):
    id: Text = Field(alias="VulnerabilityID")
    pkg_name: Text
    pkg_path: Text = ""
    pkg_identifier: _Identifier = _Identifier()
    installed_version: Text
    fixed_version: Text = ""


class _Package(_Fields):
    name: Text = ""
    epoch: int = 0
    version: Text = ""
    release: Text = ""
    file_path: Text = ""
    identifier: _Identifier = _Identifier()

    @property
    def whole_version(self) -> str:
        return f"{self.epoch}:" * bool(self.epoch) + self.version + f"-{self.release}" * bool(self.release)


class _Result(_Fields):
    target: Text = ""
    type: str = ""
    vulnerabilities: list[_Vulnerability] = Field([])
    packages: list[_Package] = Field([])

    def seen(self, name: str, version: str, path: str) -> Seen:
        # What is linked into a program has no path of its own.
        path = path or self.target * self.type.endswith("binary")
        return Seen(_ECOSYSTEMS.get(self.type, Ecosystem.OTHER), name, version, absolute(path))


class _Settings(_Fields):
    labels: dict[str, Text] = Field({})


class _Config(Fields):
    architecture: Text = ""
    config: _Settings = _Settings()


class _System(_Fields):
    family: Text = ""
    name: Text = ""


class _Metadata(_Fields):
    system: _System = Field(_System(), alias="OS")
    image_config: _Config = _Config()


class TrivyReport(_Fields):
    schema_version: Literal[2]
    metadata: _Metadata = _Metadata()
    results: list[_Result] = Field([])

    def scan(self, file: Path) -> Scan:
        config, system = self.metadata.image_config, self.metadata.system
        found = [(result, each) for result in self.results for each in result.vulnerabilities]
        listed = [(result, each) for result in self.results for each in result.packages]
        findings = [
            Finding(
                each.id,
                result.seen(each.pkg_name, each.installed_version, each.pkg_path),
                versions(each.fixed_version.split(",")),
            )
            for result, each in found
        ]
        packages = [result.seen(each.name, each.whole_version, each.file_path) for result, each in listed]
        purls = [*(each.pkg_identifier.purl for _, each in found), *(p.identifier.purl for _, p in listed)]
        name, lock = title_and_lock(config.config.labels)
        return Scan(
            file,
            findings,
            packages,
            is_of_image=bool(config.architecture),
            name=name,
            lock=lock,
            arch=config.architecture or arch_of(purls),
            system=(system.family, system.name) if system.family not in ("", "none") else None,
        )
