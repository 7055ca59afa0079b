"""One repository of an image registry, through the OCI distribution API."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

import requests

from builder.adapters import http
from builder.adapters.download import Remote
from builder.adapters.registry.authorization import Authorization
from builder.adapters.registry.connection import Connection, with_query
from builder.adapters.registry.refusals import Refusal, RefusalError, no_registry, one_line
from builder.adapters.registry.streams import Stream, Upload, resuming
from builder.errors import RefusedError, SurroundingsError
from builder.model import oci
from builder.model.oci_documents import Descriptor, Index, MalformedError, parsed
from builder.model.platform import Platform
from builder.model.reference import Reference

_ACCEPT = {"Accept": ", ".join((*oci.MANIFEST_TYPES, *oci.INDEX_TYPES))}
_DIGEST = "sha256:[0-9a-f]{64}"
# A login may be allowed only to push, and Harbor hides an image until it is signed or scanned.
_HIDDEN = (401, 403, 412)
_MOST_PAGES = 50
_FAILURES = (http.TryAgainError, requests.RequestException, SurroundingsError)


@dataclass(frozen=True)
class PlatformImage:
    document: bytes
    """The manifest as the registry gave it."""
    manifest: dict[str, Any]
    config: dict[str, Any]


class Repository:
    """A client for one repository. It is thread-safe."""

    def __init__(self, reference: Reference, *, push: bool = False, mounts_from: str = "") -> None:
        self._reference, self._mounts_from = reference, mounts_from
        self._connection = Connection(reference)
        actions = "pull,push" if push else "pull"
        self._authorization = Authorization(self._connection, reference, actions, mounts_from)
        self._base = f"{self._connection.origin}/v2/{reference.repository}"

    def has_blob(self, digest: str) -> bool:
        remote = self.blob(digest)
        response = self._request("HEAD", remote.url)
        if response.status_code == 401:  # Only a GET's answer has the reason.
            response = http.retrying(remote.url, lambda: remote.get({}))
        with response:
            return response.status_code == 200

    def blob(self, digest: str) -> Remote:
        return self._remote(f"{self._base}/blobs/{digest}", digest, {})

    def manifest(self, tag_or_digest: str) -> Remote:
        return self._remote(f"{self._base}/manifests/{tag_or_digest}", tag_or_digest, _ACCEPT)

    def read_manifest(self, tag_or_digest: str) -> bytes | None:
        return self._read(self.manifest(tag_or_digest).url, tag_or_digest, headers=_ACCEPT)

    def read_image(self, reference: Reference, platform: Platform) -> PlatformImage | None:
        """Read the platform's image, or None if there is none. Malformed JSON raises the parsing error."""
        document = self.read_manifest(reference.digest or reference.tag or "latest")
        if document and (entries := json.loads(document).get("manifests")):
            entry = next((each for each in entries if _is_for(each.get("platform", {}), platform)), None)
            document = self.read_manifest(_checked(entry["digest"])) if entry else None
        if not document:
            return None
        manifest = json.loads(document)
        for layer in manifest["layers"]:
            layer.update(digest=_checked(layer["digest"]), size=int(layer["size"]))
        digest = _checked(manifest["config"]["digest"])
        config = json.loads(self._read(self.blob(digest).url, digest) or "")
        return PlatformImage(document, manifest, config) if _is_for(config, platform) else None

    def read_blob(self, digest: str, size: int) -> Iterator[bytes]:
        """The caller compares what it gets with the digest."""
        remote = self.blob(digest)
        return resuming(remote.url, size, lambda headers: self._expect(remote.get(headers), f"give {digest}"))

    def referrers(self, digest: str) -> list[Descriptor] | None:
        """What refers to a manifest, or None if the registry has no referrers API."""
        url, found = f"{self._base}/referrers/{digest}", list[Descriptor]()
        for _ in range(_MOST_PAGES):
            response = self._request("GET", url, headers={"Accept": oci.INDEX_TYPE})
            # The standard says 404, but registries that do not know the path answer in many ways.
            if not (response.ok and response.headers.get("Content-Type", "").startswith(oci.INDEX_TYPE)):
                if not found:
                    return None
                self._expect(response, f"list the referrers of {digest}")
            found += parsed(Index, response.content).manifests or ()
            if "next" not in response.links:
                return found
            url = urljoin(response.url, response.links["next"]["url"])
        raise MalformedError(f"it has more than {_MOST_PAGES} pages")

    def digest_at(self, tag_or_digest: str) -> str | None:
        """The digest of a manifest, or None if there is none or the registry hides it."""
        return self._look_up(tag_or_digest)[0]

    def require_push(self) -> None:
        """Raise what the first upload would raise."""
        self._cancel(http.retrying(self._base, self._start_upload))

    def put_blob(self, digest: str, content: Path | bytes | Stream, advance: Callable[[int], None]) -> None:
        """Upload it in one request, since Artifact Registry takes no chunks."""
        body, was_sent = (
            Upload(content if isinstance(content, Stream) else Stream.of(content), advance),
            False,
        )

        def attempt() -> None:
            nonlocal was_sent
            # A gateway may give up while the registry behind it is still storing a large blob.
            if was_sent and self._send("HEAD", self.blob(digest).url).status_code == 200:
                return
            location, was_sent = self._start_upload(), True
            finished = self._send(
                "PUT",
                with_query(location, {"digest": digest}),
                headers={"Content-Type": "application/octet-stream"},
                data=body if len(body) else b"",
                # requests applies the first time-out, which is meant for connecting, while it sends.
                timeout=(http.TIMEOUT_SECONDS[1], 4 * http.TIMEOUT_SECONDS[1]),
            )
            if finished.status_code in (404, 416):
                raise http.TryAgainError(f"it lost track of an upload ({Refusal.of(finished)})")
            self._expect(finished, f"take the blob {digest}")

        http.retrying(self._base, attempt)

    def mount_blob(self, digest: str) -> bool:
        """Have the registry share the blob of the repository `mounts_from`. Not every registry does."""
        with suppress(*_FAILURES):
            where = {"mount": digest, "from": self._mounts_from}
            response = self._send("POST", with_query(f"{self._base}/blobs/uploads/", where))
            if response.status_code == 202 and "Location" in response.headers:
                self._cancel(self._connection.location(response))
            return response.status_code == 201
        return False

    def put_manifest(self, tag_or_digest: str, document: bytes, media_type: str) -> None:
        """Store a manifest, and return only when the registry shows it under that tag or digest."""
        url, digest = self.manifest(tag_or_digest).url, oci.digest_of(document)
        response = self._request("PUT", url, data=document, headers={"Content-Type": media_type})
        receipt = self._expect(response, f"take the manifest {tag_or_digest}").headers.get(
            "Docker-Content-Digest"
        )
        if receipt and receipt.startswith("sha256:") and receipt != digest:
            cause = (
                f"{self._reference.registry} rewrote the manifest, and its digest is now {one_line(receipt)}"
            )
            raise SurroundingsError(cause, "Use a registry that stores OCI manifests as they are.")

        def is_shown() -> bool:
            found, is_hidden = self._look_up(tag_or_digest)
            return found == digest or (is_hidden and (response.status_code, receipt) == (201, digest))

        self._wait_for(is_shown, tag_or_digest)

    def require_manifest(self, digest: str) -> None:
        """Pull a manifest as a node would, unless the registry hides it."""
        try:
            self._wait_for(lambda: self.read_manifest(digest) is not None, digest)
        except RefusedError as error:
            raise SurroundingsError(error.cause, error.remedy) from None
        except RefusalError as error:
            if error.refusal.status not in _HIDDEN:
                raise

    def _look_up(self, tag_or_digest: str) -> tuple[str | None, bool]:
        """A manifest's digest, and whether it is hidden. Docker Hub does not count a HEAD as a pull."""
        response = self._request("HEAD", self.manifest(tag_or_digest).url, headers=_ACCEPT)
        if response.status_code == 404 or response.status_code in _HIDDEN:
            return None, response.status_code != 404
        named = response.headers.get("Docker-Content-Digest", "")
        if response.status_code == 200 and re.fullmatch(_DIGEST, named):
            return named, False
        response = self._request("GET", self.manifest(tag_or_digest).url, headers=_ACCEPT)
        if response.status_code == 404:
            return None, False
        if b'"schemaVersion"' not in (content := self._expect(response, f"give {tag_or_digest}").content):
            raise no_registry(self._reference.registry, "it answers with something other than a manifest")
        return oci.digest_of(content), False

    def _wait_for(self, is_shown: Callable[[], bool], tag_or_digest: str) -> None:
        """A registry with several replicas may take a moment to show what it has stored."""
        for failures in range(http.ATTEMPTS):
            if failures:
                http.back_off(failures)
            if is_shown():
                return
        cause = f"{self._reference.registry} took the manifest, but does not show it as {tag_or_digest}"
        remedy = (
            "Check that this address is a registry's, and that no other push has moved the tag since. "
            "Artifactory keeps a tag's multi-platform image until that tag is deleted."
        )
        raise SurroundingsError(cause, remedy)

    def _start_upload(self) -> str:
        response = self._expect(self._send("POST", f"{self._base}/blobs/uploads/"), "start an upload")
        if "Location" not in response.headers:
            raise no_registry(self._reference.registry, "it gives no address for an upload")
        return self._connection.location(response)

    def _cancel(self, upload: str) -> None:
        """The registry drops the upload by itself later, so a failure does not matter."""
        with suppress(*_FAILURES):
            self._send("DELETE", upload, renews=False)

    def _remote(self, url: str, name: str, accept: Mapping[str, str]) -> Remote:
        def get(headers: Mapping[str, str]) -> requests.Response:
            response = self._send("GET", url, headers={**headers, **accept}, stream=True)
            return self._expect(response, f"give {name}") if response.status_code in _HIDDEN else response

        return Remote(url, get)

    def _read(self, url: str, name: str, **options: Any) -> bytes | None:
        response = self._request("GET", url, **options)
        if response.status_code == 404:
            return None
        content = self._expect(response, f"give {name}").content
        if name.startswith("sha256:") and oci.digest_of(content) != name:
            cause = f"{self._reference.registry} served other content than {name}"
            raise RefusedError(cause, "Check the registry's storage, and any proxy in front of it.")
        return content

    def _request(self, method: str, url: str, **options: Any) -> requests.Response:
        return http.retrying(url, lambda: self._send(method, url, **options))

    def _send(self, method: str, url: str, **options: Any) -> requests.Response:
        return self._authorization.send(method, url, **options)

    def _expect(self, response: requests.Response, action: str) -> requests.Response:
        if response.status_code < 300:
            return response
        refusal, registry = Refusal.of(response), self._reference.registry
        if refusal.status in (401, 403) and not self._connection.is_own(response.url):
            cause = (
                f"{registry} leads to {http.shown_url(response.url)}, which refuses to {action}: {refusal}"
            )
            remedy = "Another host never gets the login. If it is the registry itself, use that name for it."
            raise RefusalError(cause, remedy, refusal)
        if refusal.status == 401:
            raise self._authorization.denied(refusal)
        remedy = refusal.remedy(self._reference.repository) or self._authorization.remedy
        raise RefusalError(f"{registry} refuses to {action}: {refusal}", remedy, refusal)


def _is_for(fields: Mapping[str, Any], platform: Platform) -> bool:
    return f"{fields.get('os')}/{fields.get('architecture')}" == platform


def _checked(digest: str) -> str:
    """Validate a digest from the registry, because it becomes part of a URL and of a file name."""
    if not re.fullmatch(_DIGEST, digest):
        raise ValueError(digest)
    return digest
