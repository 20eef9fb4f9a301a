"""A ranking as a table for people, or as a line of JSON."""

import json
from dataclasses import asdict
from typing import Any

from h2ce.files.requests import Request
from h2ce.geo import Origin, split_position
from h2ce.request import lat_lon
from h2ce.result import Ranking, Result
from h2ce.terminal import print_rows, printable

_MAX_TITLE = 128


def print_json(request: Request, ranking: Ranking) -> None:
    print(json.dumps({"id": request.id, "results": list(map(asdict, ranking))}), flush=True)


def print_json_error(request_id: object, error: Exception) -> None:
    """Keeps the output at one line a request."""
    print(json.dumps({"id": request_id, "error": str(error)}), flush=True)


def print_table(request: Request, ranking: Ranking, limit: int) -> None:
    origin = Origin(lat_lon(request.position), split_position(request.query)[1])
    stage_1_rank = {index: rank for rank, index in enumerate(ranking.stage_1_order, 1)}
    rows = [
        {"#": str(rank)}
        | _describe(request.candidates[result.index], result.truncated, origin)
        | {
            "Score": f"{result.score:.3f}",
            "Stage 2": _move(result, stage_1_rank[result.index], rank),
        }
        for rank, result in enumerate(ranking[:limit], 1)
    ]

    print(printable(request.query[:_MAX_TITLE]))
    if rows:
        print_rows(rows, left=("Name", "Category", "Stage 2"))
    if len(ranking) > limit or not rows:
        print(f"and {len(ranking) - limit} more" if rows else "no candidates")
    print(flush=True)


def _move(result: Result, before: int, after: int) -> str:
    if result.copeland is None:
        return ""
    return "stays" if before == after else f"{'up' if after < before else 'down'} from {before}"


def _describe(candidate: Any, truncated: bool, origin: Origin) -> dict[str, str]:
    """Formats differ in their fields, so this shows what it finds and checks nothing."""
    fields = {"name": candidate} if isinstance(candidate, str) else candidate
    texts = (value for key, value in fields.items() if isinstance(value, str) and key != "id")
    name = str(fields.get("name") or next(texts, fields.get("id", "")))
    categories = fields.get("categories") or ""
    rating, reviews = fields.get("rating"), fields.get("review_count")
    return {
        "Name": f"(cut) {name}" if truncated else name,
        "Category": str(categories[0] if isinstance(categories, list) else categories),
        "Away": _away(fields, origin),
        "Rating": ("" if rating is None else str(rating))
        + ("" if reviews is None else f" ({reviews})"),
    }


def _away(fields: dict[str, Any], origin: Origin) -> str:
    values = (fields.get(key) for key in ("distance_km", "lat", "lon"))
    try:
        km = origin.distance_km(*(None if value is None else float(value) for value in values))
    except (TypeError, ValueError):
        return ""
    return "" if km is None else f"{km * 1000:.0f} m" if km < 1 else f"{km:.1f} km"
