"""Invented places, drawn from a seed."""

from random import Random

KINDS = ["cafe", "bar", "pharmacy", "bakery", "sushi_restaurant", "book_store"]
NAMES = ["Sol", "Linden", "Mar Azul", "Zur Post", "Émile", "Harbour", "De Molen", "Sakura", "Vela"]
STREETS = ["Rua Nova", "Bergstraße", "Mill Lane", "Via Larga", "Quai Neuf"]


def invented_places(count, seed=0):
    """All differ, and about one field in eight is missing."""
    random = Random(seed)
    places = []
    for number in range(count):
        optional = {
            "categories": random.sample(KINDS, random.randint(1, 2)),
            "address": f"{random.choice(STREETS)} {random.randint(1, 200)}",
            "distance_km": round(random.lognormvariate(0, 2), 3),
            "rating": round(random.uniform(1, 5), 1),
            "review_count": int(random.lognormvariate(4, 2)),
        }
        place = {"id": f"p{number}", "name": f"{random.choice(NAMES)} {number}"}
        places.append(place | {k: v for k, v in optional.items() if random.random() > 0.125})
    return places


def varied_requests(count, candidates=40):
    """Each has a query of its own, and labels that fall with distance."""
    return [
        {
            "query": f"nearest {KINDS[seed % len(KINDS)]} {seed}",
            "candidates": [
                place | {"label": 1 / (1 + place.get("distance_km", 99))}
                for place in invented_places(candidates, seed)
            ],
        }
        for seed in range(count)
    ]
