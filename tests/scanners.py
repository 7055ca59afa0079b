"""Makes the real Grype and Trivy write reports, from tiny databases of made-up advisories."""

import json
import os
import sqlite3
import struct
import subprocess
from contextlib import closing
from dataclasses import dataclass

_PAGE = 4096
_GRYPE_TABLES = """
create table db_metadata (build_timestamp datetime, model integer, revision integer, addition integer);
insert into db_metadata values ('2026-01-01 00:00:00+00:00', 6, 1, 4);
create table providers (id text primary key);
insert into providers values ('debian'), ('github'), ('nvd');
create table operating_systems (id integer primary key, name text, release_id text, major_version text,
    minor_version text, label_version text, codename text, channel text);
insert into operating_systems values (1, 'debian', 'debian', '12', '', '', 'bookworm', '');
create table blobs (id integer primary key, value text not null);
create table packages (id integer primary key, ecosystem text, name text, unique (ecosystem, name));
create table cpes (id integer primary key, part text, vendor text, product text);
create table vulnerability_handles (id integer primary key, name text, status text, provider_id text,
    blob_id integer);
create table affected_package_handles (id integer primary key, vulnerability_id integer,
    operating_system_id integer, package_id integer, blob_id integer);
create table affected_cpe_handles (id integer primary key, vulnerability_id integer, cpe_id integer,
    blob_id integer);
"""


@dataclass(frozen=True)
class Advisory:
    id: str
    ecosystem: str
    """deb, python, java-archive, or cpe for a `package` that is written as vendor:product."""
    package: str
    fixed: tuple[str, ...] = ()


def _run(command, folder, **variables):
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), **variables}
    done = subprocess.run([*map(str, command)], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Grype:
    def __init__(self, program, folder, advisories):
        self._program, self._folder = program, folder
        folder.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path := folder / "vulnerability.db")) as db, db:
            db.executescript(_GRYPE_TABLES)
            for advisory in advisories:
                self._add(db, advisory)
        self.run("db", "import", path)

    def run(self, *arguments):
        off = ("DB_AUTO_UPDATE", "DB_VALIDATE_AGE", "CHECK_FOR_APP_UPDATE", "EXTERNAL_SOURCES_ENABLE")
        variables = {f"GRYPE_{name}": "false" for name in off}
        return _run([self._program, *arguments], self._folder, **variables)

    @staticmethod
    def _add(db, advisory):
        def insert(table, *values):
            return db.execute(f"insert into {table} values (null{', ?' * len(values)})", values).lastrowid

        provider = {"deb": "debian", "cpe": "nvd"}.get(advisory.ecosystem, "github")
        about = insert("blobs", json.dumps({"id": advisory.id}))
        id = insert("vulnerability_handles", advisory.id, "active", provider, about)
        kind = {"deb": "dpkg", "python": "python"}.get(advisory.ecosystem, "")
        ranges = [
            {"version": {"type": kind, "constraint": f"< {each}"}, "fix": {"version": each, "state": "fixed"}}
            for each in advisory.fixed
        ] or [{"version": {"type": kind}, "fix": {"state": "not-fixed"}}]
        affected = insert("blobs", json.dumps({"ranges": ranges}))
        if provider == "nvd":
            insert("affected_cpe_handles", id, insert("cpes", "a", *advisory.package.split(":")), affected)
            return
        key = advisory.ecosystem, advisory.package
        known = db.execute("select id from packages where ecosystem = ? and name = ?", key).fetchone()
        package = known[0] if known else insert("packages", *key)
        insert("affected_package_handles", id, 1 if provider == "debian" else None, package, affected)


class Trivy:
    def __init__(self, program, folder, advisories):
        self._program, self._folder = program, folder
        buckets = {"vulnerability": {each.id: {"Severity": "HIGH"} for each in advisories}}
        buckets["vulnerability"] = {id: json.dumps(each) for id, each in buckets["vulnerability"].items()}
        for each in advisories:
            if each.ecosystem == "deb":
                bucket, entry = "debian 12", {"FixedVersion": "".join(each.fixed)}
            elif each.ecosystem == "python":
                affected = [f"<{version}" for version in each.fixed] or [">=0"]
                bucket, entry = "pip::test", {"PatchedVersions": each.fixed, "VulnerableVersions": affected}
            else:
                continue
            buckets.setdefault(bucket, {}).setdefault(each.package, {})[each.id] = json.dumps(entry)
        (folder / "db").mkdir(parents=True, exist_ok=True)
        (folder / "db/trivy.db").write_bytes(_bolt_file(buckets))
        (folder / "db/metadata.json").write_text('{"Version": 2}')

    def run(self, command, *arguments):
        offline = ("--skip-db-update", "--skip-java-db-update", "--skip-version-check", "--offline-scan")
        options = (*offline, "--disable-telemetry", "--scanners=vuln", f"--cache-dir={self._folder}")
        return _run([self._program, command, *options, *arguments], self._folder)


def _bolt_file(buckets):
    """A bbolt file of two meta pages, an empty free list and one leaf, in which every bucket is inline."""

    def leaf(items, id=0):
        heads, data = b"", b""
        for index, (key, value) in enumerate(sorted(items.items())):
            is_bucket = isinstance(value, dict)
            content = bytes(16) + leaf(value) if is_bucket else value.encode()
            offset = 16 * (len(items) - index) + len(data)
            heads += struct.pack("<4I", is_bucket, offset, len(key), len(content))
            data += key.encode() + content
        return struct.pack("<QHHI", id, 2, len(items), (16 + len(heads + data)) // _PAGE) + heads + data

    def meta(id):
        body, checksum = (
            struct.pack("<4I5Q", 0xED0CDAED, 2, _PAGE, 0, 3, 0, 2, 3 + pages, id),
            0xCBF29CE484222325,
        )
        for byte in body:
            checksum = (checksum ^ byte) * 0x100000001B3 % 2**64
        return struct.pack("<QHHI", id, 4, 0, 0) + body + struct.pack("<Q", checksum)

    pages = len(root := leaf(buckets, 3)) // _PAGE + 1
    first = meta(0), meta(1), struct.pack("<QHHI", 2, 16, 0, 0)
    return b"".join(page.ljust(_PAGE, b"\0") for page in first) + root.ljust(pages * _PAGE, b"\0")
