"""Fill in the page. It has no script, and Jinja escapes all that it is given."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from h2ce.api.geo import split_position
from h2ce.api.limits import MAX_CANDIDATES
from h2ce.api.result import Ranking
from h2ce.data.files.requests import Request
from h2ce.explain.charts import MAP_RADIUS, paths, polar_map
from h2ce.explain.places import shown_places
from h2ce.pipeline.formats.render import Renderer
from h2ce.pipeline.model_info import ModelInfo
from h2ce.pipeline.request import EncodedRequest
from h2ce.storage.publishing import published
from h2ce.terminal.tables import printable

_FEWEST_FOLLOWED = 12


def write_page(path: Path, info: ModelInfo, ranked: Sequence[tuple[Request, Ranking]]) -> None:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    page = environment.get_template("page.html").render(
        model=info.model,
        channels=info.format.channels,
        radius=MAP_RADIUS,
        sections=[_section(Renderer(info.format), *each) for each in ranked],
    )
    with published(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def _section(render: Renderer, request: Request, ranking: Ranking) -> dict[str, Any]:
    places = shown_places(request, ranking)[:MAX_CANDIDATES]
    candidates = [request.candidates[place.result.index] for place in places]
    seen = render(EncodedRequest.from_arguments(request.query, candidates, request.position))
    compared = len(ranking.preferences)
    followed = places[: max(compared, _FEWEST_FOLLOWED)]
    dots, rings = polar_map(places)
    return {
        "title": split_position(request.query)[0],
        "count": len(ranking),
        "survivors": sum(result.stage > 0 for result in ranking),
        "degraded": ranking.degraded,
        "places": places,
        "followed": len(followed),
        "compared": places[:compared],
        "preferences": ranking.preferences,
        "dots": dots,
        "rings": rings,
        "paths": paths(followed),
        "seen": seen,
    }
