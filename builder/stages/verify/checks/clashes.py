"""Find files that two packages own. Installers let the later package overwrite the other's in silence."""

import hashlib
from collections.abc import Mapping
from functools import cache

from builder.model.clashes import Clash, find_clashes
from builder.model.package_files import PackageFiles
from builder.stages.verify.contents import EnvContents
from builder.stages.verify.definitions import check
from builder.stages.verify.findings import Finding, Verdict
from builder.stages.verify.host import SH
from builder.stages.verify.testbed import Testbed


@check("clashes", position=24)
def test_no_two_packages_own_one_file(
    testbed: Testbed, contents: Mapping[str, EnvContents], verdict: Verdict
) -> None:
    @cache
    def on_disk(path: str) -> bytes:
        return bytes(testbed.pod.host(SH).run("cat %s", path).stdout_bytes)

    def read(package: PackageFiles, path: str) -> bytes | None:
        return on_disk(path) if hashlib.sha256(on_disk(path)).hexdigest() == package.files[path] else None

    found: dict[Finding, Clash] = {}
    for env in testbed.image.envs:
        for clash in find_clashes(env.name, contents[env.name].packages, read):
            found[Finding(str(clash), clash.names)] = clash
    remedies = dict.fromkeys(clash.remedy for finding, clash in found.items() if verdict.counts(finding))
    then = testbed.image.remedy(spec=", in {spec}, then run imagebuild lock", dockerfile="")
    counts = ", ".join(f"{len(each.packages)} packages in {name}" for name, each in contents.items())
    verdict.give(list(found), passed=f"compared the files of {counts}", remedy="; ".join(remedies) + then)
