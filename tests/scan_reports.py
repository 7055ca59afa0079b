"""Made-up reports, with the fields that Trivy, Grype and pip-audit write."""

from dataclasses import dataclass

SITE = "/opt/python/lib/python3.11/site-packages"


@dataclass(frozen=True)
class Flaw:
    package: str
    version: str
    fixed: tuple[str, ...] = ()
    type: str = "python"
    """As Grype calls it."""
    path: str = ""
    id: str = "CVE-1"


def labels(name, checksum):
    return {"org.opencontainers.image.title": name, "dev.imagebuild.lock": f"sha256:{checksum}"}


def grype(*flaws, target="sbom.json", distro=("debian", "12")):
    matches = [
        {
            "vulnerability": {"id": each.id, "fix": {"versions": each.fixed, "state": "fixed"}},
            "artifact": {
                "name": each.package,
                "version": each.version,
                "type": each.type,
                "locations": [{"path": each.path}] if each.path else None,
            },
        }
        for each in flaws
    ]
    system = {"name": distro[0], "version": distro[1]}
    return {"matches": matches, "source": {"type": "image", "target": target}, "distro": system}


def trivy(*flaws, config=None):
    results = [
        {
            "Target": "Python",
            "Type": {"python": "python-pkg", "deb": "debian"}.get(each.type, "jar"),
            "Vulnerabilities": [
                {
                    "VulnerabilityID": each.id,
                    "PkgName": each.package,
                    "PkgPath": each.path.lstrip("/"),
                    "InstalledVersion": each.version,
                    "FixedVersion": ", ".join(each.fixed),
                }
            ],
        }
        for each in flaws
    ]
    metadata = {"OS": {"Family": "debian", "Name": "12.5"}, "ImageConfig": config}
    return {"SchemaVersion": 2, "Metadata": metadata, "Results": results}


def pip_audit(*flaws, sound=()):
    """`sound` has the name and version of each package with no finding."""
    found = [
        {
            "name": each.package,
            "version": each.version,
            "vulns": [{"id": each.id, "fix_versions": each.fixed}],
        }
        for each in flaws
    ]
    others = [{"name": name, "version": version, "vulns": []} for name, version in sound]
    return {"dependencies": [*found, *others, {"name": "mine", "skip_reason": "not found"}], "fixes": []}
