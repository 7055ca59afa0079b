"""cosign signs statements. It never sees the registry, so it needs none of our logins or certificates."""

import json
import os
import shutil
import tempfile
from pathlib import Path

from builder.adapters.process import run
from builder.errors import InputError, Origin, SurroundingsError

# The variables from which cosign gets an identity or a hardware key without asking anyone.
_IDENTITIES = (
    "ACTIONS_ID_TOKEN_REQUEST_URL",
    "BUILDKITE_AGENT_ACCESS_TOKEN",
    "COSIGN_IDENTITY_TOKEN",
    "COSIGN_OIDC_PROVIDER",
    "SIGSTORE_ID_TOKEN",
    "SPIFFE_ENDPOINT_SOCKET",
)
# With these two files, cosign uses none of Sigstore's services.
_NO_SERVICES = {
    "--signing-config": {"mediaType": "application/vnd.dev.sigstore.signingconfig.v0.2+json"},
    "--trusted-root": {"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"},
}


def chosen_key(key: str | None) -> str | None:
    return key or os.environ.get("COSIGN_KEY") or None


class Cosign:
    def __init__(self, key: str | None, *, transparency_log: bool = False) -> None:
        """Raises now what can be told without signing."""
        if not shutil.which("cosign"):
            remedy = "Install cosign 2.6 or newer, from its releases, Homebrew or conda-forge."
            raise SurroundingsError("--sign needs cosign, which is not on PATH", remedy)
        self._key = chosen_key(key)
        if not self._key and not any(map(os.environ.get, _IDENTITIES)):
            remedy = (
                "Pass --key FILE, which cosign generate-key-pair makes, or give the CI job an OIDC token."
            )
            raise InputError("--sign has neither a key nor an identity to sign with", remedy)
        if self._key and "PRIVATE KEY" in self._key:
            remedy = "Give its file's name, or env://NAME for a variable that holds it."
            raise InputError("--key or COSIGN_KEY holds the key itself", remedy)
        if self._key and ":" not in self._key and not os.path.isfile(self._key):
            raise InputError("there is no such key", "Correct the path.", Origin(Path(self._key)))
        # A log is public and permanent, so it is never used for a key unless the user chose that.
        has_own_services = bool(os.environ.get("COSIGN_SIGNING_CONFIG"))
        self._is_private = bool(self._key) and not (transparency_log or has_own_services)

    def sign(self, statement: bytes) -> bytes:
        """The Sigstore bundle of an in-toto statement."""
        with tempfile.TemporaryDirectory(prefix="imagebuild-") as name:
            source, bundle = Path(name, "statement.json"), Path(name, "bundle.json")
            source.write_bytes(statement)
            options: list[str | Path] = ["--statement", source, "--bundle", bundle, "--new-bundle-format"]
            options += ["--key", self._key] if self._key else []
            for option, content in _NO_SERVICES.items() if self._is_private else ():
                (file := Path(name, option.lstrip("-"))).write_text(json.dumps(content))
                options += [option, file]
            done = run(["cosign", "attest-blob", "--yes", *options])
            if done.code:
                raise self._failure(done.tail(1).removeprefix("error during command execution: "))
            return bundle.read_bytes()

    def _failure(self, reason: str) -> InputError | SurroundingsError:
        cause = f"cosign cannot sign: {reason}"
        if "decrypt" in reason:
            return InputError(cause, "Set COSIGN_PASSWORD to the key's password.")
        if "pem" in reason.lower():
            return InputError(
                cause, "Give the private key that cosign generate-key-pair or import-key-pair wrote."
            )
        if "unknown flag" in reason:
            return SurroundingsError(cause, "Install cosign 2.6 or newer.")
        services = "" if self._is_private else ", and that Sigstore's services can be reached"
        return SurroundingsError(cause, f"Check the key or the identity{services}.")
