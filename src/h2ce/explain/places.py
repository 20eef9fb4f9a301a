"""What a table or a page shows of each ranked candidate."""

from dataclasses import dataclass
from typing import Any

from h2ce.api.geo import Origin, split_position
from h2ce.api.result import Ranking, Result
from h2ce.data.files.requests import Request
from h2ce.pipeline.request import lat_lon


@dataclass(frozen=True)
class Shown:
    result: Result
    rank: int
    stage_1_rank: int
    name: str
    category: str
    rating: str
    km: float | None
    bearing: float | None

    @property
    def away(self) -> str:
        return "" if self.km is None else distance_words(self.km)

    @property
    def left_at(self) -> str:
        return ("screen", "stage 1", "stage 2")[self.result.stage]

    @property
    def move(self) -> str:
        """What stage 2 did with it."""
        if self.result.copeland is None:
            return ""
        way = "up" if self.rank < self.stage_1_rank else "down"
        return "stays" if self.rank == self.stage_1_rank else f"{way} from {self.stage_1_rank}"


def shown_places(request: Request, ranking: Ranking) -> list[Shown]:
    """Best first. Formats differ in their fields, so it shows what it finds and checks nothing."""
    origin = Origin(lat_lon(request.position), split_position(request.query)[1])
    stage_1_rank = {index: rank for rank, index in enumerate(ranking.stage_1_order, 1)}
    return [
        Shown(result, rank, stage_1_rank[result.index], *_described(candidate, origin))
        for rank, result in enumerate(ranking, 1)
        for candidate in [request.candidates[result.index]]
    ]


def distance_words(km: float) -> str:
    if km >= 1e5:
        return f"{km:.2g} km"
    return f"{km * 1000:.0f} m" if km < 1 else f"{km:,.1f} km".replace(".0 ", " ")


def _described(candidate: Any, origin: Origin) -> tuple[str, str, str, float | None, float | None]:
    fields = {"name": candidate} if isinstance(candidate, str) else candidate
    texts = (value for key, value in fields.items() if isinstance(value, str) and key != "id")
    name = str(fields.get("name") or next(texts, fields.get("id", "")))
    categories = fields.get("categories") or ""
    category = str(categories[0] if isinstance(categories, list) else categories)
    stars, reviews = fields.get("rating"), fields.get("review_count")
    rating = ("" if stars is None else str(stars)) + ("" if reviews is None else f" ({reviews})")
    try:
        values = (fields.get(key) for key in ("distance_km", "lat", "lon"))
        given, lat, lon = (None if value is None else float(value) for value in values)
        km = origin.distance_km(lat, lon) if given is None else given
        return name, category, rating, km, None if km is None else origin.bearing(lat, lon)
    except (TypeError, ValueError):
        return name, category, rating, None, None
