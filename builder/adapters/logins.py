"""The logins that `docker login` left in Docker's config file or with a credential helper."""

from dataclasses import dataclass, field

from builder.errors import SurroundingsError


@dataclass(frozen=True)
class Login:
    user: str | None
    """None if the secret is a refresh token."""
    secret: str = field(repr=False)


def find_login(registry: str) -> Login | None:
    # Imported late: a registry that asks for no login never pays for the SDK.
    from docker.auth import load_config
    from docker.credentials import StoreError
    from docker.errors import DockerException

    try:
        entry = load_config().resolve_authconfig(registry) or {}
    except (DockerException, StoreError, ValueError, KeyError, AttributeError) as error:
        # The error's own text may quote what the helper printed, which may be the secret.
        absent = "not installed" in str(error)
        reason = "its credential helper is not on PATH" if absent else "its entry or its helper is broken"
        remedy = f"Check Docker's config.json, then run docker login {registry}"
        raise SurroundingsError(f"cannot read Docker's login for {registry}: {reason}", remedy) from None
    found = {key.lower(): value for key, value in entry.items()}
    if token := found.get("identitytoken"):
        return Login(None, token)
    return Login(found["username"], found["password"]) if found.get("password") else None
