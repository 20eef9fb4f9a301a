from typer import BadParameter

from h2ce.api.key import KEY_VARIABLE, token_for
from h2ce.cli import options


def token(api_key: options.ApiKey = None) -> None:
    """Print the token for an API key. Triton's own ports take it in the h2ce-token header."""
    if not api_key:
        raise BadParameter(f"set {KEY_VARIABLE} to the server's key")
    print(token_for(api_key))
