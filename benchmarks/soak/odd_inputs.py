"""Seeded requests that are nearly right: real shapes and spellings, with odd values in them."""

import json
import math
import struct
from collections.abc import Callable
from random import Random
from typing import Any

import numpy as np

_DESCRIBING = (
    "name title Name displayName categories category cuisine address city rating Rating stars "
    "review_count reviewCount other_names name:en brand attributes boost text id tags open_now"
)
_LOCATING = (
    "lat lon lng latitude longitude distance_km distance distance_m _geoDistance location position "
    "geom geometry coordinates lat_lon lon_lat wkt center geohash pickup_lat _geoloc"
)
_WRAPPING = "properties _source metadata names primary addresses type features geometries x y"
_KEYS = [*f"{_DESCRIBING} {_LOCATING} {_WRAPPING}".split(), "", "\x1b[2J", "lat" * 60, "\0"]
_NUMBERS = [0, -1, -0.0, 1, 4.5, 48.137, 11.576, 91, -181, 1e308, -1e308, 5e-324, 10**30, 10**400]
_NOT_FINITE = [math.nan, math.inf, -math.inf]
_WORDS = [
    *("", " ", "Sol", "n/a", "NaN", "inf", "1e999", "4,5", "1.250", "9/10", "2 km", "٤٫٥", "²"),
    *("48.1, 11.5", "[11.5, 48.1]", "(,)", "48°8'N", "u281z7", "true", "null", "https://a/b"),
    *("</s>", "\0", "\ud83d", "\u202e", "ﷺ" * 40, "is not healthy", "overloaded", "invalid: "),
    *('{"name": "Sol"', '{"lat": 1}', "name: Sol\nrating: 4", "a: [\n", "a: &a [*a]", "k: v\n\n{"),
]
_SIMPLE_SHAPES = "Point", "LineString", "Polygon"
_SHAPES = [*_SIMPLE_SHAPES, "MultiPoint", "MultiPolygon", "GeometryCollection", "Feature"]
_OPTIONS = (
    "position top_k top_n exact half_matrix model id rank_fields return_documents return_text "
    "raw_scores max_tokens_per_doc max_chunks_per_doc truncation_direction near user_location lat"
)
_ROUTES = {
    "/rerank": ("texts", "documents", "candidates"),
    "/v1/rerank": ("documents", "candidates"),
    "/v2/rerank": ("documents",),
}


class OddInputs:
    def __init__(self, seed: int, models: list[str]) -> None:
        self._random, self._models = Random(seed), models

    def tensors(self) -> dict[str, Any]:
        """As a bare Triton client may send them, past all of our own client's checks."""
        random = self._random
        texts = {
            "QUERY": [self._bytes(self._query())],
            "CANDIDATES": [self._json(each) for each in self._candidates()],
            "MODEL": [random.choice(self._models).encode()],
        }
        tensors = {name: np.array(each, object) for name, each in texts.items()}
        if self._chance(0.7):
            odd = [self._float(), self._float()]
            tensors["POSITION"] = np.array(odd if self._chance(0.05) else [48.1, 11.5], np.float64)
        for name in ("TOP_K", "MAX_TOKENS_PER_CANDIDATE"):
            if self._chance(0.1):
                tensors[name] = np.array([random.choice([-1, 0, 1, 2, 3, 2**31 - 1])], np.int32)
        if self._chance(0.01):
            del tensors[random.choice(["QUERY", "CANDIDATES"])]
        flags = ("EXACT", "HALF_MATRIX", "CUT_FROM_START")
        return tensors | {name: np.array([True]) for name in flags if self._chance(0.1)}

    def request_id(self) -> str:
        return self._random.choice(_WORDS).encode(errors="replace").decode()

    def http(self) -> tuple[str, bytes]:
        random = self._random
        key = random.choice(_ROUTES[route := random.choice(list(_ROUTES))])
        candidates = self._candidates()
        if key == "texts" or (key == "documents" and self._chance(0.5)):
            candidates = [
                each if isinstance(each, str) else json.dumps(each) for each in candidates
            ]
        body = {"query": self._query(), key: candidates, "position": {"lat": 48.1, "lon": 11.5}}
        while self._chance(0.25):
            body[random.choice([*_OPTIONS.split(), key, "query"])] = self._value()
        return route, self._json(body | {"model": random.choice(self._models)})

    def _query(self) -> str:
        word = self._random.choice(_WORDS)
        return self._random.choices(["cafe", word, f"cafe; Position: {word}"], [8, 1, 1])[0]

    def _candidates(self) -> list[Any]:
        """Now and then among so much else that the server reads the request in parts."""
        random = self._random
        odd = [self._place() for _ in range(random.choice([0, 1, 1, 1, 1, 2, 3]))]
        count, padding = random.choices([(1, 0), (4, 80_000), (1023, 300)], [96, 3, 1])[0]
        odd += [{"name": "Vela", "text": "Vela", "notes": "x" * padding}] * count
        random.shuffle(odd)
        return odd

    def _place(self) -> Any:
        if self._chance(0.1):
            return self._value()
        plain = {"name": "Sol", "text": "Sol", "lat": 48.14, "lon": 11.58, "rating": 4.5}
        place: dict[str, Any] = {key: each for key, each in plain.items() if self._chance(0.6)}
        if self._chance(0.4):
            place[self._random.choice(_LOCATING.split())] = self._point()
        return place | self._record(depth=0)

    def _record(self, depth: int) -> dict[str, Any]:
        keys = self._random.choices(_KEYS, k=self._random.choice([0, 1, 1, 2, 3]))
        return {key: self._value(depth + 1) for key in keys}

    def _value(self, depth: int = 0) -> Any:
        random = self._random
        kinds: list[Callable[[], Any]] = [
            lambda: random.choice([None, True, False]),
            lambda: random.choice(_NUMBERS),
            self._float,
            lambda: random.choice(_WORDS),
            lambda: random.choice(_WORDS) * random.choice([2, 50, 5000]),
            self._point,
            lambda: [self._value(depth + 1) for _ in range(random.randrange(4))],
            lambda: self._record(depth),
        ]
        weights = [2, 4, 1, 6, 0.3, 2, *[3 * (depth < 4)] * 2]
        return random.choices(kinds, weights)[0]()

    def _point(self) -> Any:
        return self._random.choice([self._wkb, self._wkt, self._geojson, self._coordinates])()

    def _wkb(self) -> str:
        random, order = self._random, self._random.choice("<>")
        kind = random.choice([1, 1, 1, 2, 3, 4, 7, 8, 1001, 0x20000001, 0x80000001, 0])
        counts = random.choices([0, 1, 4, 4326, 2**32 - 1], k=random.choice([0, 0, 1, 2]))
        numbers = [self._float() for _ in range(random.choice([0, 2, 2, 2, 3, 8]))]
        layout = f"{order}?{1 + len(counts)}I{len(numbers)}d"
        return struct.pack(layout, order == "<", kind, *counts, *numbers).hex().upper()

    def _wkt(self) -> str:
        random, depth = self._random, self._random.choice([1, 1, 2, 3])
        pairs = ", ".join(f"{self._float()} {self._float()}" for _ in range(random.randrange(5)))
        inside = random.choice([" EMPTY", "(" * depth + pairs + ")" * depth, f"({pairs}"])
        around = random.choices(["", "SRID=4326;", "GEOMETRYCOLLECTION(" * 6000], [30, 8, 1])[0]
        return around + random.choice(_SHAPES).upper() + inside

    def _geojson(self) -> dict[str, Any]:
        key = self._random.choices(["coordinates", "geometries"], [5, 1])[0]
        inner = [self._geojson()] if self._chance(0.2) else self._coordinates()
        return {"type": self._random.choice(_SHAPES), key: inner}

    def _coordinates(self, depth: int = 0) -> list[Any]:
        count = self._random.choice([0, 1, 2, 2, 2, 3, 4])
        if depth < 4 and self._chance(0.35):
            return [self._coordinates(depth + 1) for _ in range(count)]
        return [self._value(4) if self._chance(0.05) else self._float() for _ in range(count)]

    def _float(self) -> float:
        odd = self._random.choice([*_NUMBERS[:-1], *_NOT_FINITE])
        return float(odd) if self._chance(0.3) else round(self._random.uniform(-90, 90), 3)

    def _json(self, value: object) -> bytes:
        """JSON has no infinity, but a number that is too large for a float is read as one."""
        text = json.dumps(value).replace("Infinity", "1e999")
        if self._chance(0.01):
            nested = self._random.choice([30, 400, 20_000])
            text = text.replace('"Sol"', "[" * nested + "]" * nested, 1)
        return self._bytes(text)

    def _bytes(self, text: str) -> bytes:
        data = text.encode(errors="surrogatepass")
        if not self._chance(0.02):
            return data
        at = self._random.randint(0, len(data))
        return data[:at] + self._random.choice([b"", self._random.randbytes(2) + data[at:]])

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability
