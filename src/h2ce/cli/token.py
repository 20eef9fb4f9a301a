from typer import BadParameter

from h2ce.api.key import KEY_VARIABLE, token_for
from h2ce.cli import options


def token(api_key: options.ApiKey = None) -> None:
    """Print the value of the h2ce-token header, which Triton's ports take in place of the key."""
    if not api_key:
        raise BadParameter(f"set {KEY_VARIABLE} to the server's key")
    print(token_for(api_key))
