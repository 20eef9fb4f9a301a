"""The errors that h2ce raises on purpose. Each message is fit to show as it is."""


class H2ceError(Exception):
    """The base of every error below."""


class InvalidRequestError(H2ceError, ValueError):
    """The request is malformed or past a limit. Sending it again will not help."""


class UnknownModelError(InvalidRequestError):
    """The server holds several models, and none of that name."""


class AuthenticationError(H2ceError):
    """The server asks for a key, and got none or another."""


class ModelError(H2ceError):
    """A model, format, checkpoint or exported repository cannot be used."""


class OtherArchitectureError(ModelError):
    """Our encoder does not cover the model, though Optimum may."""


class ServerError(H2ceError):
    """The server failed to start, or failed on a valid request."""


class UnavailableError(ServerError):
    """No server took the request. Sending it again may help."""


class OverloadedError(UnavailableError):
    """A server is up, but its queue is full."""


class DeadlineExceededError(ServerError, TimeoutError):
    """No answer came within the client's timeout."""
