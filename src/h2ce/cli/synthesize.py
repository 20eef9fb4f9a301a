from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from h2ce.api.limits import MAX_CANDIDATES
from h2ce.cli import options


def synthesize(
    catalogues: Annotated[
        list[Path],
        Argument(exists=True, dir_okay=False, help="Places, as CSV, JSON, GeoJSON or Parquet."),
    ],
    output: Annotated[Path, Option("--output", "-o", help="The JSON Lines file to write.")],
    requests: Annotated[int, Option(min=1, help="How many requests to draw.")] = 2000,
    candidates: Annotated[
        int, Option(min=2, max=MAX_CANDIDATES, help="The most places in a request.")
    ] = 50,
    seed: int = 0,
    column: options.Columns = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Make training requests from your places. Rules give them their labels."""
    from h2ce.synthesize.rules import LOWEST_RELEVANT_LABEL
    from h2ce.synthesize.run import synthesize
    from h2ce.terminal.progress import console

    places = synthesize(
        catalogues, output, requests, candidates, seed, options.reading(column, encoding)
    )
    console.print(
        f"Wrote {requests:,} rule-labelled requests to {output}, "
        f"from {places:,} places with a name and a category. "
        f"Evaluate on it with --relevant-from {LOWEST_RELEVANT_LABEL}."
    )
