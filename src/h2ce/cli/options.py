"""Arguments that several commands share."""

import math
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from h2ce.api.key import KEY_VARIABLE
from h2ce.api.limits import MAX_TOP_K
from h2ce.data.files.reading import Reading

Model = Annotated[str, Argument(help="A Hub id, perhaps with @REVISION, a folder, or 'starter'.")]
Format = Annotated[
    str | None,
    Option(help="h2ce, poiss, poiss+numbers, text or a TOML file, unless the model has its own."),
]
TopK = Annotated[
    int | None,
    Option(
        min=0,
        max=MAX_TOP_K,
        help="Compare so many of the best candidates in pairs (stage 2). 0 skips that.",
        show_default="the model's own choice",
    ),
]
Exact = Annotated[
    bool, Option("--exact", help="Take no shortcut: the full model scores every candidate.")
]

# Files.
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="FIELD=HEADING",
        help="Read a field from this column. FIELD= leaves the field out. May be repeated.",
    ),
]
Encoding = Annotated[str, Option(help="The input files' encoding, such as cp1252 or utf-16.")]
Places = Annotated[
    Path | None,
    Option(
        metavar="CATALOGUE",
        exists=True,
        dir_okay=False,
        help="Give the results' ids their fields from this file of places.",
    ),
]
PositionBias = Annotated[
    float | None,
    Option(
        min=0,
        max=3,
        help="For a click log: rank r is looked at with chance r^-BIAS. 0 takes clicks as labels.",
        metavar="BIAS",
        show_default="estimated",
    ),
]

# Training.
NewCheckpoint = Annotated[Path, Argument(help="A new folder for the checkpoint.")]
MixedPrecision = Annotated[
    bool, Option("--mixed-precision", help="Run the encoder in bf16: faster where it is native.")
]
TrainingDevice = Annotated[str, Option(help="cpu, cuda or cuda:N.")]
SaveEvery = Annotated[float, Option(min=0, help="Seconds between resume points.")]

# Where rankings come from.
Url = Annotated[
    str | None, Option(metavar="HOST:PORT", help="A server's gRPC port, or several, with commas.")
]
ServedModel = Annotated[
    str | None, Option(metavar="NAME", help="One of the server's models.", show_default="its first")
]
UseTls = Annotated[bool, Option("--tls", help="Connect to --url over TLS.")]
TlsCa = Annotated[
    Path | None,
    Option(exists=True, dir_okay=False, help="Connect over TLS, and trust this certificate."),
]
Timeout = Annotated[float, Option(help="Seconds that a server may take over one request.")]
Repository = Annotated[
    Path | None, Option(metavar="DIR", help="Run an exported repository in this process.")
]
LocalModel = Annotated[
    str | None, Option(help="Run a Hub id or folder in this process.", show_default="starter")
]
Device = Annotated[
    str | None, Option(help="cpu, cuda or cuda:N.", show_default="cpu, or the repository's")
]

# How a server listens.
Host = Annotated[str, Option(help="An IPv4 address or name to listen on.")]
Port = Annotated[int, Option(min=1, max=65535)]
TlsCert = Annotated[
    Path | None, Option(exists=True, dir_okay=False, help="Serve over TLS, with this PEM chain.")
]
TlsKey = Annotated[
    Path | None, Option(exists=True, dir_okay=False, help="The certificate's private key.")
]


def _usable_key(key: str | None) -> str | None:
    if key and not key.strip():
        raise BadParameter("it holds nothing but white space")
    return key


ApiKey = Annotated[
    str | None,
    Option(
        envvar=KEY_VARIABLE,
        callback=_usable_key,
        help="The key that callers need on the HTTP rerank API, and on any port beyond loopback.",
    ),
]
MaxBodyBytes = Annotated[int, Option(min=1, help="The rerank API's limit on a request.")]


def reading(columns: list[str] | None, encoding: str, places: Path | None = None) -> Reading:
    try:
        "".encode(encoding)
    except LookupError:
        raise BadParameter(f"--encoding: there is no text encoding called {encoding!r}") from None
    pairs = [each.partition("=") for each in columns or ()]
    if not all(field and mark for field, mark, _ in pairs):
        raise BadParameter("--column takes FIELD=HEADING, such as 'rating=Guide score'")
    if len(chosen := {field.strip(): heading for field, _, heading in pairs}) < len(pairs):
        raise BadParameter("--column names one field twice")
    return Reading(chosen, encoding, places=places)


def above_zero(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise BadParameter("must be above 0")
    return value


def finite(value: float) -> float:
    if not math.isfinite(value):
        raise BadParameter("must be a finite number")
    return value


def certificate(chain: Path | None, key: Path | None) -> tuple[Path, Path] | None:
    if chain and key:
        return chain, key
    if chain or key:
        raise BadParameter("--tls-cert and --tls-key go together")
    return None
