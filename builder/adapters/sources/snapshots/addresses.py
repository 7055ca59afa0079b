"""Where a snapshot service is: in the user's settings, or else in those of apt."""

import re
import shutil
from urllib.parse import urlsplit

from builder.adapters.cache import Cache
from builder.adapters.process import run
from builder.adapters.settings import Settings
from builder.errors import InputError, SurroundingsError

_OFF = "off"
# apt has had these defaults since 2.7. Debian's service has its API at the top, above the archives.
_APT_SETTINGS = ["apt-config", "dump", "Acquire::Snapshots::URI::Origin"]
_TEMPLATE = re.compile(r'^\S+::Origin::(\w+) "(https?://\S+?)(?:/archive/debian)?/@SNAPSHOTID@/?";$', re.M)


class NotAskedError(Exception):
    """Its text is the reason."""


def service_address(settings: Settings, distribution: str, mirror: str) -> str:
    """A user who has chosen a private mirror expects no request to the outside, so gets no default."""
    variable = f"IMAGEBUILD_{distribution.upper()}_SNAPSHOTS"
    chosen = settings.debian_snapshots if distribution == "Debian" else settings.ubuntu_snapshots
    if chosen == _OFF:
        raise NotAskedError("the settings turn it off")
    if chosen:
        if not chosen.startswith(("http://", "https://")):
            remedy = f"Write it in full, from https:// on, in {variable} or config.toml."
            raise InputError(f"{distribution.lower()}-snapshots is neither an address nor {_OFF}", remedy)
        return chosen.rstrip("/")
    private = NotAskedError(
        f"the mirror is not {distribution}'s own. To ask it, put its address in {variable}."
    )
    # This test comes first, since looking up the default may pull an image.
    if _domain(mirror)[:1] != [distribution.lower()]:
        raise private
    try:
        address = _on_this_machine().get(distribution) or _in_official_image(settings).get(distribution)
    except SurroundingsError as error:
        reason = f"its address is unknown: {error.cause}. Put it in {variable}."
        raise NotAskedError(reason) from None
    if not address:
        raise NotAskedError(f"apt does not tell its address. Put it in {variable}.")
    if _domain(address) != _domain(mirror):
        raise private
    return address


def _domain(url: str) -> list[str]:
    return (urlsplit(url).hostname or "").split(".")[-2:]


def _on_this_machine() -> dict[str, str]:
    return dict(_TEMPLATE.findall(run(_APT_SETTINGS).stdout)) if shutil.which("apt-config") else {}


def _in_official_image(settings: Settings) -> dict[str, str]:
    cache = Cache(settings.cache_dir)
    addresses: dict[str, str] | None = cache.read_record("sources", "snapshots")
    if not addresses:
        from builder.adapters.debian_image import official_container

        with official_container(settings) as container:
            addresses = dict(_TEMPLATE.findall(container.run(_APT_SETTINGS).stdout))
        cache.write_record("sources", "snapshots", addresses)
    return addresses
