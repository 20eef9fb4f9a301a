"""A ranking as a table for people, or as a line of JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from h2ce.api.result import Ranking
from h2ce.data.files.requests import Request
from h2ce.explain.places import shown_places
from h2ce.terminal.tables import print_rows, printable

_MAX_TITLE = 128


def print_json(request: Request, ranking: Ranking, rows_in_file: Sequence[int] = ()) -> None:
    """A catalogue's results are numbered by their rows, since some rows may have been left out."""
    results = list(map(asdict, ranking))
    for result in results if rows_in_file else ():
        result["index"] = rows_in_file[result["index"]]
    about = {"degraded": ranking.degraded, "model": ranking.model}
    print(json.dumps({"id": request.id, "results": results, **about}), flush=True)


def print_json_error(request_id: object, error: Exception) -> None:
    """Keeps the output at one line a request."""
    print(json.dumps({"id": request_id, "error": str(error)}), flush=True)


def print_table(request: Request, ranking: Ranking, limit: int) -> None:
    rows = [
        {
            "#": str(place.rank),
            "Name": f"(cut) {place.name}" if place.result.truncated else place.name,
            "Category": place.category,
            "Away": place.away,
            "Rating": place.rating,
            "Score": f"{place.result.score:.3f}",
            "Stage 2": place.move or ("" if place.result.stage else "screened out"),
        }
        for place in shown_places(request, ranking)[:limit]
    ]
    print(printable(request.query[:_MAX_TITLE]))
    if rows:
        print_rows(rows, left=("Name", "Category", "Stage 2"))
    if len(ranking) > limit or not rows:
        print(f"and {len(ranking) - limit} more" if rows else "no candidates")
    if ranking.degraded:
        print(f"Stage {ranking[0].stage + 1} was left out, to answer within the timeout.")
    print(flush=True)
