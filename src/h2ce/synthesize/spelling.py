"""What becomes of words on their way into a search box."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache
from random import Random

from h2ce.synthesize.book import SHORT_FORMS

_KEYBOARD = "qwertyuiop asdfghjkl zxcvbnm"
_SOUND_ALIKE = (
    "a/e e/i i/y o/u o/a c/k c/s s/z f/ph t/th k/ck ie/ei v/w v/b g/j d/t ou/u au/o ee/ea"
)
_CONFUSIONS = [pair.split("/")[::way] for pair in _SOUND_ALIKE.split() for way in (1, -1)]
_UMLAUTS_SPELT_OUT = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue"})
_APOSTROPHES = re.compile("['\u2019`]")
# Not `\W`, which would cut Hindi and Thai words at their vowel signs.
_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~«»\u2010-\u201f]")
_SHORTEST_PREFIX = 4


@lru_cache(2**17)
def folded(text: str) -> str:
    """Words without case, accents or punctuation."""
    return " ".join(_PUNCTUATION.sub(" ", _APOSTROPHES.sub("", without_accents(text))).split())


def without_accents(text: str) -> str:
    letters = unicodedata.normalize("NFD", text.casefold())
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return unicodedata.normalize("NFC", plain)


def half_typed(text: str, random: Random) -> str:
    return text[: max(_SHORTEST_PREFIX, round(len(text) * random.uniform(0.3, 0.9)))].strip()


def mistyped(text: str, random: Random) -> str:
    """With a slip of the finger or of the ear, and now and then two. A short text has none."""
    letters = [at for at in range(1, len(text)) if text[at].isalpha()]
    if len(letters) < _SHORTEST_PREFIX:
        return text
    at = random.choice(letters)
    before, letter, after = text[:at], text[at], text[at + 1 :]
    key = _KEYBOARD.find(letter.lower())
    beside = random.choice(_KEYBOARD[max(0, key - 1) : key + 2].replace(letter, "").strip() or "e")
    slips = [before + each + after for each in ("", "", 2 * letter, beside, beside)]
    slips += 2 * [before[:-1] + letter + before[-1] + after]
    misheard = [text[0] + text[1:].replace(a, b, 1) for a, b in _CONFUSIONS if a in text[1:]]
    slip = random.choice(slips + random.sample(misheard, min(2, len(misheard))))
    return mistyped(slip, random) if len(text) > 8 and random.random() < 0.12 else slip


def run_together(text: str, random: Random) -> str:
    """As on a keyboard without accents, or by someone who skips spaces and hyphens."""
    plain = folded(text.lower().translate(_UMLAUTS_SPELT_OUT) if random.random() < 0.4 else text)
    return plain.replace(" ", "", random.choice([0, 0, 1, 2]))


def abbreviated(text: str, random: Random) -> str:
    words = text.replace("straße", "str").split()
    return " ".join(random.choice(SHORT_FORMS.get(word.lower(), [word])) for word in words)


def initials(name: str, random: Random) -> str:
    """With or without those of its little words."""
    shortest = random.choice([1, 4, 4])
    return "".join(word[0] for word in folded(name).split() if len(word) >= shortest).upper()


def as_typed(query: str, random: Random) -> str:
    shares: dict[Callable[[str], str], int] = {str: 12, str.lower: 18, without_accents: 7}
    shares |= {str.capitalize: 3, str.upper: 2, str.title: 2}
    return random.choices(list(shares), list(shares.values()))[0](query)


def as_a_sign(noun: str, name: str, random: Random) -> str:
    """A name that tells its kind, such as "Hotel Adler"."""
    return " ".join(random.sample([noun.title(), name], 2)).strip()
