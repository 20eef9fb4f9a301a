"""The API key, and the token that stands for it on Triton's ports."""

import hmac
import os

KEY_VARIABLE = "H2CE_API_KEY"
TOKEN_HEADER = "h2ce-token"
GRPC_TOKEN_HEADER = f"triton-grpc-protocol-{TOKEN_HEADER}"


def token_for(key: str) -> str:
    """Triton takes it on its command line, where local users can read it, so it is not the key."""
    return hmac.new(key_bytes(key), TOKEN_HEADER.encode(), "sha256").hexdigest()


def key_bytes(key: str) -> bytes:
    """Without the line break that a key from a file often ends in."""
    return os.fsencode(key.strip())


def grpc_headers(key: str | None = None) -> dict[str, str]:
    """For the key, or else for the one in the environment, if there is one."""
    key = os.environ.get(KEY_VARIABLE) if key is None else key
    return {GRPC_TOKEN_HEADER: token_for(key)} if key else {}
