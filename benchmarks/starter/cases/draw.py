"""Draw rule-labelled test cases, 210 of each kind, from one half's wordings and names."""

import argparse
import json
import math
import random
import re
import tomllib
from difflib import SequenceMatcher
from itertools import product
from pathlib import Path
from typing import Any

Table = dict[str, Any]
SHARED = tomllib.loads(Path(__file__).with_name("shared.toml").read_text("utf-8"))
KINDS: dict[str, Table] = SHARED["kinds"]
EVERYDAY = [kind for kind in KINDS if "new" not in KINDS[kind]]
JUDGED = [kind for kind in EVERYDAY if "public" not in KINDS[kind]]
UNRATED: Table = {"rating": None, "review_count": None}


def titled(text: str) -> str:
    return re.sub(r"(?<!\S)\w", lambda letter: letter[0].upper(), text)


class Case(random.Random):
    """One query's places as they are gathered, and the dice and the language to do it with."""

    def __init__(self, seed: tuple[str, str, int], words: Table) -> None:
        super().__init__(str(seed))
        self.words, self.turn, self.column = words, seed[2], SHARED["languages"].index(seed[1])
        self.kind, self.km = self.choice(JUDGED), self.spread(0.4, 4)  # Of the right answer.
        self.places: list[Table] = []
        self.absent: Table = {}  # Fields that no place has.
        self.spelling, self.capitals = self.randrange(2), False
        self.surnames = self.sample(words["surnames"], 14)

    def spread(self, low: float, high: float) -> float:
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def noun(self, kind: str = "") -> str:
        return str(KINDS[kind or self.kind]["nouns"][self.column]).split("/")[0]

    def wrong_kinds(self) -> list[str]:
        return [kind for kind in EVERYDAY if kind not in (self.kind, *KINDS[self.kind]["akin"])]

    def say(self, wordings: str, noun: str = "", **slots: str) -> str:
        """One of the wordings, made to agree with the noun."""
        noun, _, gender = (noun or KINDS[self.kind]["nouns"][self.column]).partition("/")
        text = self.choice(self.words[wordings]).replace("{x}", noun)
        forms = 1 + "mfn".index(gender or "m")
        text = re.sub(r"\[(.*?)\]", lambda found: found[1].split("|")[:forms][-1], text)
        for pattern, replacement in self.words["repairs"]:
            text = re.sub(pattern, replacement, text)
        return str(text.format(**slots))

    def sign(self, kind: str, name: str = "") -> str:
        """A name that tells the kind."""
        name = name or self.choice(KINDS[kind].get("names") or [self.surnames.pop()])
        return str(self.words["sign"].format(x=titled(self.noun(kind)), n=name))

    def add(self, label: int, km: float, stars: float = 0, kind: str = "", **fields: Any) -> None:
        """A place, of the wanted kind and with plausible values unless told otherwise."""
        kind = kind or self.kind
        category = [*KINDS[kind]["categories"], titled(self.noun(kind)), ""][self.spelling]
        if "name" not in fields:
            tells = not category or "public" in KINDS[kind] or self.random() < 0.5
            fields["name"] = self.sign(kind) if tells else self.surnames.pop()
        street = {"n": self.choice(self.words["streets"]), "k": self.randint(1, 120)}
        place = {
            "name": "",
            "categories": [category] if category else None,
            "address": self.words["address"].format(**street) if self.random() < 0.4 else None,
            "distance_km": float(f"{km:.3g}"),
            "rating": round(stars or self.uniform(3.7, 4.8), 1),
            "review_count": round(self.spread(60, 900)),
        }
        self.places.append(place | fields | {"label": label})

    def finish(self, monaco: list[Table], size: int) -> list[Table]:
        """Add a nearer kind with a like noun, any other kind, and Monaco's surely wrong places."""
        noun, wrong = self.noun(), self.wrong_kinds()
        like = max(wrong, key=lambda kind: SequenceMatcher(None, noun, self.noun(kind)).ratio())
        self.add(0, self.km * self.uniform(0.2, 0.7), kind=like, name=self.sign(like))
        self.add(0, self.km * self.uniform(0.1, 1.5), self.uniform(4.4, 4.9), self.choice(wrong))
        barred = {self.kind, *KINDS[self.kind]["akin"]}
        fillers = [real for real in monaco if barred.isdisjoint(real["categories"])]
        for real in self.sample(fillers, size - len(self.places)):
            fields = {key: real[key] for key in ("name", "categories", "address")}
            fields |= UNRATED if self.random() < 0.15 else {}
            self.add(0, self.spread(0.05, 5 + 2 * self.km), **fields)
        for place in self.places:
            place |= self.absent | ({"name": place["name"].upper()} if self.capitals else {})
        shuffled = self.sample(self.places, size)
        return [{k: v for k, v in place.items() if v is not None} for place in shuffled]


def plain(c: Case) -> str:
    """Only a kind is asked for, so any place of it is right."""
    for step in range(c.randint(1, 2)):
        c.add(1, c.km * (1 + step / 2))
    return c.say("plain") if c.random() < 0.65 else c.noun()


def nearest(c: Case, kinds: list[str] = EVERYDAY, reach: float = 300, **right: Any) -> str:
    """The nearest of the kind; the others are at least 1.4 times as far, and mostly better."""
    c.kind, c.km, stars = c.choice(kinds), c.spread(0.02, reach), c.uniform(3.2, 4.3)
    c.add(1, c.km, stars, **right)
    for factor in (c.uniform(1.4, 2), c.uniform(2, 4), c.uniform(3, 8)):
        c.add(0, c.km * factor + 0.03, c.uniform(stars + 0.3, 4.9) if c.random() < 0.8 else 3.4)
    return c.say("nearest")


def best(c: Case) -> str:
    """Top stars from hundreds beat five from a few, clearly fewer, and as many far away."""
    stars, reviews = c.randint(45, 48) / 10, c.randint(200, 1500)
    c.add(1, c.km, stars, review_count=reviews)
    c.add(0, c.km * c.uniform(0.3, 1.5), 5.0, review_count=c.randint(1, 4))
    c.add(0, c.km * c.uniform(0.15, 0.7), stars - c.uniform(0.5, 1.1))
    c.add(0, c.km * c.uniform(0.5, 2), stars - c.uniform(0.5, 1.3))
    if "distance_km" not in c.absent:
        c.add(0, c.spread(160, 900), stars, review_count=round(reviews * c.uniform(0.8, 1.2)))
    return c.say("best")


def name(c: Case) -> str:
    """The one place so named, however far or poor; every other case is among lookalikes."""
    c.kind, *names = c.choice(c.words["names"])
    wanted, *lookalikes = c.sample(names, 3)
    c.km = c.spread(0.3, 80)
    c.add(1, c.km, c.uniform(2.6, 4.5), name=wanted)
    for rival in lookalikes if c.turn % 2 else (c.sign(c.kind), c.sign(c.kind)):
        c.add(0, c.km * c.spread(0.05, 1.5), c.uniform(4, 4.9), name=rival)
    typed = c.choice([wanted, wanted.lower()])
    return c.say("named", n=typed) if c.random() < 0.5 else str(typed)


def chain_branch(c: Case) -> str:
    """The branch in town, under a longer name; not the bare name 40 km or more away."""
    c.kind, chain, *lookalikes = c.choice(c.words["chains"])
    c.km = c.spread(0.05, 3)
    branch = c.say("branches", titled(c.noun()), n=chain)
    c.add(1, c.km, name=branch if c.turn % 5 else c.sign(c.kind, chain))
    for _ in range(c.randint(1, 3)):
        c.add(0, c.spread(40, 900), name=chain)
    for lookalike, kind in zip(lookalikes, c.sample(c.wrong_kinds(), 2), strict=True):
        called = c.choice([lookalike, c.sign(kind, lookalike)])
        c.add(0, c.km * c.spread(0.3, 3), kind=kind, name=called)
    c.add(0, c.km * c.spread(0.3, 2))
    return str(c.choice([chain, chain.lower()]))


def sight(c: Case) -> str:
    """The sight itself, not what is named after it, unless its car park or stop is asked for."""
    category, noun = c.choice(c.words["sights"])
    called, c.kind, c.km = noun.split("/")[0], "parking", c.spread(1.2, 12)
    wanted = {0: "parking", 5: "bus_stop"}.get(c.turn % 10, "sight")
    c.absent = UNRATED if c.turn % 3 == 1 else {}
    categories = c.choice([[category], ["attraction"], sorted({category, "attraction"})])
    c.add(int(wanted == "sight"), c.km, c.uniform(4.1, 4.8), name=called, categories=categories)
    near = [c.km + c.uniform(-0.4, 0.15) for _ in range(5)]
    c.add(int(wanted == "bus_stop"), near.pop(), name=called, categories=["bus_stop"])
    c.add(int(wanted == "parking"), near.pop(), name=c.sign("parking", called))
    for kind in c.sample(["hotel", "cafe", "restaurant", "pharmacy", "bakery", "bar"], 2):
        c.add(0, near.pop(), kind=kind, name=c.sign(kind, called))
    if wanted == "sight":
        c.add(0, near.pop(), kind="station", name=c.choice([called, c.sign("station", called)]))
        return str(c.choice([called, called.lower()]))
    c.add(0, c.km * 0.15, name=c.surnames.pop(), categories=[wanted])  # Nearer, but elsewhere.
    return c.say(wanted, noun)


def letter_case(c: Case) -> str:
    """As in lower case. A lookalike name, or a stop named after the kind, shares a word."""
    if c.turn % 6 in (1, 3):
        query = name(c)
    else:
        c.kind = c.choice(EVERYDAY)
        query = nearest(c, reach=10) if c.turn % 6 == 0 else plain(c)
        stop = titled(c.say("namesakes"))
        c.add(0, c.km * c.uniform(0.2, 0.7), name=stop, categories=["bus_stop"])
    c.capitals = c.random() < 0.25
    mixed = " ".join(c.choice([word.upper(), titled(word).swapcase()]) for word in query.split())
    return c.choice([query.upper(), query.upper(), titled(query), titled(query), mixed])


def negation(c: Case) -> str:
    """Any place of the kind but the sub-kind or chain ruled out, which is mostly nearer."""
    noun, sub = "", c.choice(SHARED["exclusions"])
    if c.turn % 3:
        c.kind, word = sub["kind"], sub["nouns"][c.column]
        noun = sub["wanted"][c.column] if "wanted" in sub else ""
        names = [c.choice(["", sub["sign"] + " "]) + c.surnames.pop() for _ in range(3)]
        out = [{"name": n, "categories": sub["categories"][c.spelling]} for n in names]
    else:
        c.kind, word, *_ = c.choice(c.words["chains"])
        out = [{"name": n} for n in (word, c.say("branches", titled(c.noun()), n=word), word)]
    for fields, factor in zip(out, (0.3, 0.6, 1.6), strict=True):
        c.add(0, c.km * factor * c.uniform(0.7, 1.2), c.uniform(4.2, 4.8), **fields)
    for cuisine in c.sample([each.lower() for each in SHARED["cuisines"]], c.randint(1, 2)):
        c.add(1, c.km * c.uniform(1, 1.4), c.uniform(4, 4.6))
        if c.kind == "restaurant":
            spellings = [["restaurant", cuisine], [f"{cuisine}_restaurant"]]
            c.places[-1]["categories"] = spellings[c.spelling]
    return c.say("negation", noun, y=word)


def distance_bound(c: Case) -> str:
    """The one good place inside; better ones are 1.4 times the bound away, or more."""
    words, bound = c.choice(c.words["bounds"])
    c.km, stars = bound * c.uniform(0.35, 0.76), c.randint(42, 46) / 10
    c.add(1, c.km, stars, review_count=c.randint(150, 900))
    for km in (c.km * c.uniform(0.15, 0.7), bound * c.uniform(0.1, 0.9)):
        c.add(0, km, stars - c.uniform(0.7, 1.3))
    for _ in range(c.randint(1, 2)):
        c.add(0, bound * c.spread(1.4, 4), stars + 0.3, review_count=c.randint(150, 1500))
    return c.say("within", d=words)


def rating_bound(c: Case) -> str:
    """The nearest above the bound; nearer ones miss it by 0.3 or more, better ones are farther."""
    bound = c.choice([3.5, 3.8, 4, 4, 4, 4.2, 4.3, 4.5, 4.5])
    stars = min(bound + c.choice([0.1, 0.2, 0.3]), 4.6)
    c.add(1, c.km, stars)
    for _ in range(c.randint(1, 2)):
        c.add(0, c.km * c.uniform(0.15, 0.7), bound - c.uniform(0.3, 0.8))
        c.add(0, c.km * c.spread(1.5, 5), c.uniform(stars + 0.3, 4.9))
    comma = c.column and c.random() < 0.7
    return c.say("at_least", r=str(bound).replace(".", "," if comma else "."))


def category_spelling(c: Case) -> str:
    """The usual rules, with categories in one of five spellings, absent, or a bare cuisine."""
    cuisine = c.turn % 5 == 0
    c.kind, c.spelling = ("restaurant", 2) if cuisine else (c.kind, c.choice([0, 2, 2, 3, 4, 5]))
    kinds = [c.kind] if cuisine else EVERYDAY
    query = nearest(c, kinds, 10) if c.turn % 3 == 0 else best(c) if c.turn % 3 == 1 else plain(c)
    for place in c.places if cuisine else []:
        place |= {"name": c.surnames.pop(), "categories": [c.choice(SHARED["cuisines"])]}
    rival = "bakery" if cuisine else c.choice(c.wrong_kinds())
    c.add(0, c.km * c.uniform(0.2, 0.7), kind=rival)
    return query


def unrated(c: Case) -> str:
    """No rating is no bar to being nearest or of the kind asked for, but it is to being best."""
    if c.turn % 3 == 0:
        return nearest(c, reach=10, **UNRATED)
    if c.turn % 3 == 1:
        c.add(1, c.km, c.uniform(4.5, 4.8), review_count=c.randint(150, 900))
        c.add(0, c.km * c.uniform(0.5, 2), c.uniform(3.1, 3.9))
        for _ in range(2):
            c.add(0, c.km * c.uniform(0.15, 0.7), **UNRATED)
        return c.say("best")
    query = plain(c)
    c.places = [place | UNRATED for place in c.places]
    return query


def new_category(c: Case) -> str:
    """Nearest or best, for kinds that no other case has."""
    c.kind = [kind for kind in KINDS if "new" in KINDS[kind]][c.turn % 10]
    return nearest(c, [c.kind], 30) if "public" in KINDS[c.kind] or c.turn < 10 else best(c)


def missing_numbers(c: Case) -> str:
    """No distances, or no ratings. If the query asks for that number, any of the kind is right."""
    c.absent = UNRATED if c.turn % 2 else {"distance_km": None}
    by_distance = c.turn % 4 < 2
    if not by_distance and c.turn % 2:
        plain(c)
        return c.say("best")
    query = nearest(c, reach=10) if by_distance else best(c)
    if by_distance and not c.turn % 2:
        c.places = [place | {"label": 1} for place in c.places[:2]]
    return query


def need(c: Case) -> str:
    """Any place of the kind that meets the need; no other kind that might is present."""
    c.kind, query = c.words["needs"][c.turn % len(c.words["needs"])]
    plain(c)
    return str(query)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("half", choices=["guide", "final"])
    parser.add_argument("monaco", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("size", type=int, nargs="?", default=12, help="places in a case, 12 to 200")
    args = parser.parse_args()
    if not 12 <= args.size <= 200:
        parser.error("size must be from 12 to 200")
    half = tomllib.loads(Path(__file__).with_name(f"{args.half}.toml").read_text("utf-8"))
    with args.monaco.open(encoding="utf-8") as lines:
        monaco = [p for p in map(json.loads, lines) if p["categories"][0] in SHARED["fillers"]]
    new = [chain_branch, sight, letter_case, negation, distance_bound, rating_bound]
    new += [category_spelling, unrated]
    old = [nearest, best, new_category, name, missing_numbers, need]
    with args.output.open("w", encoding="utf-8") as output:
        for rule, language, turn in product([*new, *old], SHARED["languages"], range(30)):
            kind = rule.__name__.replace("_", " ")
            words = SHARED[language] | half[language] | {"chains": half["chains"]}
            case = Case((f"{args.half} {kind}", language, turn), words)
            row: Table = {"query": rule(case), "case": kind, "language": language}
            row["candidates"] = case.finish(monaco, args.size)
            print(json.dumps(row, ensure_ascii=False), file=output)


if __name__ == "__main__":
    main()
