"""Each folder here is named after a release's commit, and holds what that release wrote. Never edit one."""

from pathlib import Path

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/public.txt"))
assert RELEASES, "with no release, every guard would be skipped"
