"""Which of a file's columns hold which of a place's fields."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

KM_IN = (
    dict.fromkeys(["km", "kms", "kilometers", "kilometres"], 1.0)
    | dict.fromkeys(["m", "meter", "meters", "metres"], 0.001)
    | dict.fromkeys(["mi", "mile", "miles"], 1.609344)
    | dict.fromkeys(["ft", "feet"], 0.0003048)
)

# For each field: the names that can mean nothing else, then those that do so only in a catalogue.
# In a request, the second kind may be the search engine's own, or those of a user's format.
_NAMES = {
    "id": ("id", "osm_id uid fsq_id"),
    "name": (
        "name",
        "title place poi business display_name display_name_text nombre nom nome naam",
    ),
    "categories": ("categories category", "categoria categorias categorie kategorie kategorien"),
    "kinds": ("", "type types primary_type kind tags amenity shop tourism leisure office cuisine"),
    "address": (
        "address",
        "full_address formatted_address street_address addr_full adresse adres direccion morada "
        "endereco indirizzo",
    ),
    "street": ("", "street addr_street address_street"),
    "house_number": ("", "house_number housenumber addr_housenumber"),
    "city": ("", "city town locality addr_city address_city"),
    "lat": ("lat latitude", "y latitud latitudine breitengrad breedtegraad"),
    "lon": ("lon lng long longitude", "x longitud longitudine langengrad lengtegraad"),
    "lat_lon": ("lat_lon lat_lng lat_long latlon latlng latlong", ""),
    "lon_lat": ("lon_lat lng_lat lonlat lnglat", "wkt geom geometry"),
    "distance_km": ("", ""),
    "rating": (
        "rating average_rating avg_rating star_rating user_rating",
        "stars bewertung sterne valoracion avaliacao valutazione beoordeling",
    ),
    "review_count": (
        "review_count reviews_count reviewcount num_reviews n_reviews number_of_reviews "
        "total_reviews rating_count ratings_count user_rating_count user_ratings_total",
        "reviews votes bewertungen resenas avis avaliacoes recensioni recensies",
    ),
    "label": ("label", "grade relevance"),
    "query": ("query", ""),
    "query_id": ("", "query_id qid request_id"),
    "user_lat": ("", "user_lat user_latitude"),
    "user_lon": ("", "user_lon user_lng user_longitude"),
}
POINT_FIELDS = "lat_lon", "lon_lat"
REQUEST_FIELDS = "query_id", "query", "user_lat", "user_lon", "label"
"""In a table of requests. A catalogue has no use for them."""
_DISTANCE = {"distance", "dist", "distancia", "distanza", "entfernung", "afstand"}
_FILLERS = {"in", "from", "to", "user", "me", "away"}
_WRAPPERS = re.compile(
    r"^((tags|properties|place|poi|business|location|position|geo|geoloc|geometry|center|gps|"
    r"coordinates|coords)_)+|(_(0_5|1_5|out_of_5|stars|deg|degrees|wgs84))$"
)
_HINTS = {
    "distance_km": _DISTANCE | {"km", "miles"},
    "rating": {"rating", "ratings", "stars", "star", "score", "note", "nota"},
    "review_count": {"reviews", "review"},
    "lat": {"lat", "latitude", "lon", "lng", "longitude", "coordinates", "coords", "location"}
    | {"position", "gps"},
}


class Column(NamedTuple):
    field: str
    is_sure: bool
    km_in_unit: float | None = None


_COLUMNS = {
    name: Column(field, names is sure)
    for field, (sure, loose) in _NAMES.items()
    for names in (sure, loose)
    for name in names.split()
}


def words_in(heading: str) -> list[str]:
    """Whatever its case, accents and punctuation: "Review Count" and "reviewCount" are alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKD", heading))
    return re.findall(r"[a-z0-9]+", spaced.encode("ascii", "ignore").decode().lower())


@lru_cache(maxsize=4096)
def column_of(heading: str) -> Column | None:
    words = words_in(heading)
    units = [KM_IN[word] for word in words if word in KM_IN]
    others = {word for word in words if word not in KM_IN} - _FILLERS
    if len(units) <= 1 and others <= _DISTANCE and (others or words in (["km"], ["miles"])):
        return Column("distance_km", bool(others), units[0] if units else None)
    name = "_".join(words)
    return _COLUMNS.get(name) or _COLUMNS.get(_WRAPPERS.sub("", name))


@lru_cache(maxsize=4096)
def hinted_field(heading: str) -> str | None:
    """The number that a column may hold, though `column_of` cannot be sure."""
    column, words = column_of(heading), set(words_in(heading))
    if column and column.field in _HINTS:
        return column.field
    return next((field for field, hints in _HINTS.items() if hints & words), None)
