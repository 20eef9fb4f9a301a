"""Which of a file's columns, or of a document's keys, hold which of a place's fields."""

import re
import shlex
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from h2ce.api.errors import InvalidRequestError

KM_IN = (
    dict.fromkeys(["km", "kms", "kilometers", "kilometres"], 1.0)
    | dict.fromkeys(["m", "meter", "meters", "metres"], 0.001)
    | dict.fromkeys(["mi", "mile", "miles"], 1.609344)
    | dict.fromkeys(["ft", "feet"], 0.0003048)
)
LONGEST_HEADING = 100

# For each field: the names that can mean nothing else, then those that do so only in a catalogue.
# In a request, the second kind may be the search engine's own, or those of a user's format.
_NAMES = {
    "id": ("id", "osm_id uid fsq_id object_id"),
    "name": (
        "name",
        "title place poi business display_name display_name_text nombre nom nome naam",
    ),
    "categories": ("categories category", "categoria categorias categorie kategorie kategorien"),
    "kinds": (
        "",
        "type types typ primary_type kind tags amenity shop tourism leisure office cuisine "
        "cuisines",
    ),
    "address": (
        "address",
        "full_address formatted_address street_address addr_full vicinity address_label "
        "address_freeform_address adresse adres direccion morada endereco indirizzo",
    ),
    "street": (
        "",
        "street strasse addr_street address_street address_road address1 address_line_1",
    ),
    "house_number": (
        "",
        "house_number housenumber hausnummer addr_housenumber address_house_number",
    ),
    "city": ("", "city town stadt locality addr_city address_city address_town address_village"),
    "lat": ("lat latitude", "y latitud latitudine breitengrad breedtegraad"),
    "lon": ("lon lng long longitude", "x longitud longitudine langengrad lengtegraad"),
    "lat_lon": ("lat_lon lat_lng lat_long latlon latlng latlong latitude_longitude", ""),
    "lon_lat": ("lon_lat lng_lat lonlat lnglat longitude_latitude", ""),
    "point": (
        "location loc position pos point geo geoloc geolocation geopoint gps coordinates "
        "coordinate coords center centre centroid geometry geom wkt geojson geohash",
        "",
    ),
    "distance_km": ("", ""),
    "rating": (
        "rating average_rating avg_rating star_rating user_rating",
        "stars bewertung sterne valoracion avaliacao valutazione beoordeling",
    ),
    "review_count": (
        "review_count reviews_count reviewcount num_reviews n_reviews number_of_reviews "
        "total_reviews rating_count ratings_count user_rating_count user_ratings_total",
        "reviews votes vote_count total_ratings number_of_ratings no_of_reviews bewertungen "
        "resenas avis avaliacoes recensioni recensies",
    ),
    "label": ("label", "grade relevance"),
    "clicked": ("clicked is_clicked was_clicked", "click clicks"),
    "shown_at": ("shown_at", ""),
    "weight": ("weight", ""),
    "query": ("query", ""),
    "query_id": ("", "query_id qid request_id"),
    "session_id": ("", "session_id"),
    "user_lat": ("", "user_lat user_latitude"),
    "user_lon": ("", "user_lon user_lng user_long user_longitude"),
    "user_location": ("", "user_location user_position user_coordinates"),
}
POINT_FIELDS = "lat_lon", "lon_lat", "point"
"""Each holds both coordinates. A `point` leaves their order to its value."""
POSITION_FIELDS = "lat", "lon", *POINT_FIELDS, "distance_km"
PLACE_FIELDS = {
    "id",
    "name",
    "categories",
    "address",
    "rating",
    "review_count",
    "lat",
    "lon",
    "distance_km",
}
"""The keys of a candidate that every format may count on."""
USER_FIELDS = "user_lat", "user_lon", "user_location"
JUDGING_FIELDS = "label", "clicked", "shown_at"
REQUEST_FIELDS = "query_id", "session_id", "query", *JUDGING_FIELDS, "weight", *USER_FIELDS
"""In a table of requests. A catalogue has no use for them."""

_DISTANCE = {"distance", "dist", "geodist", "distancia", "distanza", "entfernung", "afstand"}
_FILLERS = {"in", "from", "to", "user", "me", "away", "geo", "place"}
_METRES_OF_SEARCH_ENGINES = re.compile(
    r"_geoDistance|_rankingInfo\.matchedGeoLocation\.distance|geo_distance_meters\.\w+"
)
"""Meilisearch's, Algolia's and Typesense's."""
_VECTOR_DISTANCE = "_distance"  # LanceDB's.
_PLACE_WRAPPERS = "|".join(_NAMES["point"][0].split())
_WRAPPERS = re.compile(
    rf"^((tags|properties|place|poi|business|pin|metadata|geocodes_main|{_PLACE_WRAPPERS})_)+"
    r"|(_(0_5|1_5|out_of_5|stars|deg|degrees|decimal|wgs84|en))$"
)
_OF_THE_USER = re.compile(rf"^user_({_PLACE_WRAPPERS})_")
_OUT_OF_TEN = re.compile(r"_(0_|1_|out_of_)10$")
_QUALIFIERS = re.compile(
    r"^((restaurant|store|shop|hotel|venue|listing|branch|site|facility|company|establishment|"
    r"outlet|merchant|attraction|aggregate|overall|average|avg|mean|total|google|yelp|tripadvisor|"
    r"customer|guest|review|main|primary|official)_)+"
)
_HINTS = {
    "distance_km": _DISTANCE | {"km", "miles"},
    "rating": {"rating", "ratings", "stars", "star", "score", "note", "nota"},
    "review_count": {"reviews", "review"},
    "lat": {"lat", "latitude"},
    "lon": {"lon", "lng", "longitude"},
    "lat_lon": {"coordinates", "coords", "location", "gps"},
}
_LIKELY_HEADINGS = {
    "name": re.compile(r"name(?!.*id$)"),
    "query": re.compile(r"(query|search|terms?|keywords?)(_text|_string)?$"),
}


class Column(NamedTuple):
    field: str
    is_sure: bool
    factor: float | None = 1.0
    """From its unit to ours. None for a distance whose heading gives no unit."""
    is_qualified: bool = False
    """As `Store name` is. It gives way to a plainer heading."""


class AmbiguousError(InvalidRequestError):
    """A heading or key could be read in several ways, and calling it otherwise would say which."""

    def __init__(self, heading: str, doubt: str, readings: Sequence[str]) -> None:
        self.doubt = f"`{heading[:LONGEST_HEADING]}` {doubt}"
        self.readings, self.flags = readings, flags_for(heading, readings)
        super().__init__(f"{self.doubt}; call it {' or '.join(readings)}, or leave it out")


_COLUMNS = {
    name: Column(field, names is sure)
    for field, (sure, loose) in _NAMES.items()
    for names in (sure, loose)
    for name in names.split()
}


def flags_for(heading: str, readings: Sequence[str]) -> str:
    """Quoted for a shell, since a heading is anyone's text."""
    return " or ".join(f"--column {shlex.quote(f'{field}={heading}')}" for field in readings)


def likely_heading(field: str, headings: Iterable[str]) -> str | None:
    """For a message to suggest, where no column is read as the name, or as the query."""
    return next((each for each in headings if _LIKELY_HEADINGS[field].search(key_of(each))), None)


def words_in(heading: str) -> list[str]:
    """Whatever its case, accents and punctuation: "Review Count" and "reviewCount" are alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKD", heading))
    return re.findall(r"[a-z0-9]+", spaced.casefold().encode("ascii", "ignore").decode())


@lru_cache(maxsize=4096)
def key_of(heading: str) -> str:
    return "_".join(words_in(heading))


@lru_cache(maxsize=4096)
def column_of(heading: str) -> Column | None:
    if _METRES_OF_SEARCH_ENGINES.fullmatch(heading):
        return Column("distance_km", True, KM_IN["m"])
    words = words_in(heading)
    units = [KM_IN[word] for word in words if word in KM_IN]
    others = {word for word in words if word not in KM_IN} - _FILLERS
    if len(units) <= 1 and others <= _DISTANCE and (others or words in (["km"], ["miles"])):
        distance = Column("distance_km", bool(others), units[0] if units else None)
        return None if heading == _VECTOR_DISTANCE else distance
    if len(words) == 2 and words[0] in ("location", "geometry") and words[1] in ("x", "y"):
        return _COLUMNS[words[1]]._replace(is_sure=True)
    name, is_of_ten = _OUT_OF_TEN.subn("", key_of(heading))
    if (column := _named(name)) is None and (column := _named(_QUALIFIERS.sub("", name))):
        if column.field in REQUEST_FIELDS:  # `total_clicks` and `avg_weight` are a place's.
            return None
        column = column._replace(is_sure=column.field in POSITION_FIELDS, is_qualified=True)
    if column and is_of_ten:
        return column._replace(factor=0.5) if column.field == "rating" else None
    return column


@lru_cache(maxsize=4096)
def hinted_field(heading: str) -> str | None:
    """The number that a column may hold, though `column_of` cannot be sure."""
    column, words = column_of(heading), set(words_in(heading))
    if column and column.field in _HINTS:
        return column.field
    return next((field for field, hints in _HINTS.items() if hints & words), None)


def merit(heading: str) -> tuple[bool, ...]:
    """Of two columns for one field, the one with more is read."""
    column = column_of(heading) or Column("", False)
    is_exact, has_unit = key_of(heading) == column.field, column.factor is not None
    is_whole = column.field not in POINT_FIELDS
    return not column.is_qualified, is_whole, is_exact, column.is_sure, has_unit


def _named(name: str) -> Column | None:
    return _COLUMNS.get(name) or _COLUMNS.get(_WRAPPERS.sub("", _OF_THE_USER.sub("user_", name)))
