import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from builder.adapters import debian_image
from builder.adapters.settings import Settings, load_settings
from builder.adapters.sources.debian import OFFICIAL_IMAGE
from builder.adapters.sources.fetcher import Fetcher
from builder.adapters.sources.snapshots import service
from builder.adapters.sources.snapshots.addresses import NotAskedError, _in_official_image, service_address
from builder.adapters.sources.snapshots.ubuntu import FIRST_SNAPSHOT, Timeline
from builder.errors import InputError, RefusedError, SurroundingsError
from builder.model.platform import Platform
from builder.model.reference import DEFAULT_REGISTRY
from builder.project import Project
from tests.adapters.sources.snapshot_services import DebianSnapshots, UbuntuSnapshots, content_of, package
from tests.base_images import debootstrapped, push_image
from tests.indexes import Files
from tests.made_up_locks import base, made_up
from tests.samples import MINIMAL
from tests.servers import Reply, program, running_registry, unanswered_address
from tests.surroundings import own_home  # noqa: F401

LIBC = package("libc6", "2.36-9+deb12u4", "debian-security")
OTHERS = [
    package("bsdutils", "1:2.38.1-5+b1"),
    package("libstdc++6", "12.2.0-14"),
    package("ca-certificates", "20230311~deb12u1", arch="all"),
]


@pytest.fixture(autouse=True)
def mirror(own_home, monkeypatch):  # noqa: F811
    monkeypatch.setattr(service, "PAUSE_SECONDS", 0)
    with Files() as server:
        for name in ("DEBIAN_MIRROR", "UBUNTU_MIRROR", "SOURCE_ACME"):
            monkeypatch.setenv(f"IMAGEBUILD_{name}", f"{server.url}/archive")
        yield server


@pytest.fixture
def debian(mirror, monkeypatch):
    with DebianSnapshots() as server:
        monkeypatch.setenv("IMAGEBUILD_DEBIAN_SNAPSHOTS", f"{server.url}/")
        yield server


@pytest.fixture
def ubuntu(mirror, monkeypatch):
    with UbuntuSnapshots() as server:
        monkeypatch.setenv("IMAGEBUILD_UBUNTU_SNAPSHOTS", f"{server.url}/ubuntu")
        yield server


def fetch(*files):
    return Fetcher(load_settings()).fetch(files)


def on_ubuntu(root, platform=Platform.AMD64):
    jammy = base().model_copy(update={"distribution": "ubuntu", "release": "jammy"})
    return Fetcher(load_settings(), made_up(root, MINIMAL).definition, jammy, platform)


def day(number):
    return FIRST_SNAPSHOT + timedelta(days=number)


def test_only_what_the_mirror_has_dropped_comes_from_debians_service(debian, mirror):
    kept = package("kept", "1")
    mirror.files[f"/archive/{kept.file}"] = content_of(kept)
    # The same version for another architecture, and as another archive has built it.
    debian.add(package("libc6", LIBC.version, "debian-security", "arm64"))
    debian.add(package("libc6", LIBC.version), content_of(LIBC)[::-1])
    for each in (dropped := [LIBC, *OTHERS]):
        debian.add(each)
    assert fetch(kept, *dropped) == sum(each.size for each in (kept, *dropped))
    assert all(Project().cache.files.verify(each.sha256) for each in dropped)
    assert len(debian.requests) == 2 * len(dropped)
    # `lock --repair` asks only the mirror, though the cache now has them.
    assert Fetcher(load_settings()).gone([kept, *dropped]) == dropped
    assert len(debian.requests) == 2 * len(dropped)


def test_the_service_gets_one_request_at_a_time_and_the_pauses_that_it_asks_for(debian, monkeypatch):
    monkeypatch.setattr(service, "PAUSE_SECONDS", 0.05)
    monkeypatch.setattr("builder.adapters.http.LONGEST_PAUSE_SECONDS", 0)
    debian.refusals += [Reply(429, headers={"Retry-After": "1"}), Reply(503)]
    for each in OTHERS:
        debian.add(each)
    with ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(lambda _: fetch(*OTHERS), range(2))) == sum(each.size for each in OTHERS)
    first, second, *others = (later - earlier for earlier, later in pairwise(debian.times))
    assert (first >= 1, second >= 0.2, min(others) >= 0.05, len(others)) == (True, True, True, 5)
    assert all(request.headers["User-Agent"].startswith("imagebuild/") for request in debian.requests)


@pytest.mark.parametrize(
    ("replies", "said"),
    [
        ([Reply(404)] * 4, "does not have them either"),
        ([Reply(429, headers={"Retry-After": "3600"})], "needs a pause of 60 minutes"),
        ([Reply(503)] * 6, "answers 503"),
        ([Reply(403)], "answers 403"),
        ([Reply(body=b"<html>")], "is malformed"),
        ([Reply(body=b'{"fileinfo": {"../x": []}}')], "is malformed"),
    ],
)
def test_a_service_that_cannot_help_is_left_alone_and_named(debian, replies, said):
    debian.refusals += replies
    with pytest.raises(RefusedError, match=f"(?s)no longer has.*Debian's snapshot service .*{said}"):
        fetch(LIBC, *OTHERS)
    assert len(debian.requests) == len(replies)


def test_an_unreachable_service_is_named_without_its_login(monkeypatch):
    with unanswered_address() as nobody:
        monkeypatch.setenv("IMAGEBUILD_DEBIAN_SNAPSHOTS", f"http://user:secret@{nobody}")
        with pytest.raises(RefusedError, match="cannot reach") as raised:
            fetch(LIBC)
    assert "secret" not in str(raised.value)


def test_a_snapshot_with_other_bytes_is_refused(debian):
    debian.add(LIBC, content_of(LIBC)[::-1])
    with pytest.raises(RefusedError, match=r"(?s)wrong hash.*Debian's snapshot service served"):
        fetch(LIBC)


def test_a_vendors_repository_has_no_snapshot(debian, tmp_path):
    vendor = (
        '[sources]\napt = [{ name = "acme", suite = "stable", components = ["main"], key = "key.asc" }]\n'
    )
    (tmp_path / "images").mkdir()
    (tmp_path / "images/key.asc").write_text("key")
    definition = made_up(tmp_path, MINIMAL + vendor).definition
    with pytest.raises(RefusedError, match=r"^acme no longer has tool_1_amd64\.deb$"):
        Fetcher(load_settings(), definition).fetch([package("tool", "1", "acme")])
    assert debian.requests == []


@pytest.mark.parametrize(
    ("platform", "archive"), [(Platform.AMD64, "ubuntu"), (Platform.ARM64, "ubuntu-ports")]
)
def test_ubuntus_service_is_searched_for_a_time_that_had_the_files(ubuntu, tmp_path, platform, archive):
    locked = []
    for name, pattern, source, arch, component in [
        ("libstdc++6", "2.35-0ubuntu3.{}", f"{archive}-security", platform.arch, "main"),
        ("tzdata", "2024a-0ubuntu0.{}~22.04", archive, "all", "main"),
        ("tool", "1:9+dfsg-{}", archive, platform.arch, "universe"),
    ]:
        versions = [package(name, pattern.format(number), source, arch, component) for number in range(1, 20)]
        for number, each in enumerate(versions, 1):
            ubuntu.publish(each, day(30 * number))
        locked.append(versions[8])
    assert on_ubuntu(tmp_path, platform).fetch(locked) == sum(each.size for each in locked)
    # One search serves all three.
    assert 1 <= sum("Packages" in request.path for request in ubuntu.requests) <= 7
    assert len({request.path.split("/")[2] for request in ubuntu.requests[-6:]}) == 1

    with pytest.raises(RefusedError, match="Ubuntu's snapshot service does not have them either"):
        on_ubuntu(tmp_path, platform).fetch([package("tool", "1:9+dfsg-3.5", archive, "all", "universe")])
    ubuntu.refusals += [Reply(404), Reply(body=b"<html>")]
    with pytest.raises(RefusedError, match="its index of jammy-updates is malformed"):
        on_ubuntu(tmp_path, platform).fetch([package("other", "1", archive)])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
@given(hours=st.sets(st.integers(0, 20_000), min_size=1, max_size=12), data=st.data())
def test_any_version_that_ubuntu_had_for_an_hour_is_found(hours, data):
    versions = [package("lib", f"1.{number}", "ubuntu") for number in range(len(hours))]
    wanted = data.draw(st.sampled_from(versions))
    with UbuntuSnapshots() as server:
        for each, hour in zip(versions, sorted(hours), strict=True):
            server.publish(each, FIRST_SNAPSHOT + timedelta(hours=hour))
        found = Timeline(service.Service(f"{server.url}/ubuntu"), "jammy", Platform.AMD64).locate(wanted)
        assert found.get({}).content == content_of(wanted)
    assert (
        len(server.requests)
        <= 2 * ((datetime.now(UTC) - FIRST_SNAPSHOT) // timedelta(hours=1)).bit_length() + 3
    )


@pytest.fixture
def apt_settings(tmp_path, monkeypatch):
    """The real apt-config has these defaults. Nothing is asked of the addresses, and no image is pulled."""

    def no_image(_):
        raise SurroundingsError("there is no image", "")

    program("apt-config")
    monkeypatch.setattr(debian_image, "official_container", no_image)
    monkeypatch.setenv("APT_CONFIG", str(path := tmp_path / "apt.conf"))
    monkeypatch.delenv("IMAGEBUILD_DEBIAN_SNAPSHOTS")
    monkeypatch.delenv("IMAGEBUILD_UBUNTU_SNAPSHOTS")
    path.write_text(
        'Acquire::Snapshots::URI::Origin::Debian "https://old.debian.test/archive/debian/@SNAPSHOTID@/";\n'
        'Acquire::Snapshots::URI::Origin::Ubuntu "https://old.ubuntu.test/ubuntu/@SNAPSHOTID@/";\n'
    )
    return path


def test_the_default_is_apts_and_only_for_the_distributions_own_mirror(apt_settings):
    def address(distribution, mirror):
        return service_address(load_settings(), distribution, mirror)

    assert address("Debian", "http://ftp.de.debian.test/debian") == "https://old.debian.test"
    assert address("Ubuntu", "http://ports.ubuntu.test/ubuntu-ports") == "https://old.ubuntu.test/ubuntu"
    for private in ("https://debian.example.com/debian", "http://apt.debian.internal", "http://127.0.0.1:1"):
        with pytest.raises(NotAskedError, match=r"not Debian's own.*IMAGEBUILD_DEBIAN_SNAPSHOTS"):
            address("Debian", private)
    apt_settings.write_text('Acquire::Snapshots::URI::Origin::Debian "";\n')
    with pytest.raises(NotAskedError, match="its address is unknown: there is no image"):
        address("Debian", "http://ftp.de.debian.test/debian")


@pytest.mark.online
@pytest.mark.slow
def test_the_apt_of_debians_stable_release_knows_both_services(tmp_path, monkeypatch):
    """It only reads the addresses."""
    monkeypatch.undo()
    layer = debootstrapped("trixie")
    with running_registry(tmp_path / "registry") as registry:
        push_image(f"{registry}/library/{OFFICIAL_IMAGE}", [layer], {}, {})
        found = _in_official_image(
            Settings(tmp_path / "cache", download_mirrors=f"{DEFAULT_REGISTRY}={registry}", engine="none")
        )
    assert re.fullmatch(r"https://\w+\.debian\.\w+", found["Debian"])
    assert re.fullmatch(r"https://\w+\.ubuntu\.\w+/ubuntu", found["Ubuntu"])


def test_the_setting_is_an_address_or_off(monkeypatch):
    with pytest.raises(RefusedError, match="was not asked, because the settings turn it off"):
        fetch(LIBC)
    monkeypatch.setenv("IMAGEBUILD_DEBIAN_SNAPSHOTS", "false")
    with pytest.raises(InputError, match="debian-snapshots is neither an address nor off"):
        fetch(LIBC)
