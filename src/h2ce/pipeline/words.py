"""Remember the ids of each word, since streets, categories and bucket words recur in any request.

That is sound only for a tokenizer that reads each word by itself, and only for words that it cannot
merge with a space beside them. Any other text is tokenized whole, so the ids are always the same.
"""

from array import array
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, filterfalse
from typing import Any

MOST_WORDS, _LONGEST_WORD = 100_000, 40
_FIRST_SCRIPTS = 0x2000
"""The characters of the alphabets, which are judged once."""
_BY_CHARACTER = {"BertNormalizer", "Precompiled", "Lowercase", "Strip", "StripAccents"}
_BY_CHARACTER |= {"NFC", "NFD", "NFKC", "NFKD"}

Encode = Callable[[Sequence[str]], Iterable[list[int]]]


def reads_words_alone(spec: dict[str, Any]) -> bool:
    """Whether a `tokenizer.json` is known to. A byte-level one marks a text's first word."""

    def is_local(step: dict[str, Any]) -> bool:
        return step["type"] in _BY_CHARACTER or step.get("pattern") == {"Regex": " {2,}"}

    def splits(step: dict[str, Any]) -> bool:
        if step["type"] == "Metaspace":
            is_marked = step.get("prepend_scheme", "always") == "always"
            return bool(is_marked and step.get("split", True) and step.get("add_prefix_space", 1))
        return step["type"] in ("BertPreTokenizer", "WhitespaceSplit")

    splitters = _steps(spec["pre_tokenizer"])
    has_phrases = not all(token["special"] for token in spec["added_tokens"])
    is_split = bool(splitters) and all(map(splits, splitters))
    return is_split and all(map(is_local, _steps(spec["normalizer"]))) and not has_phrases


def _steps(part: dict[str, Any] | None) -> list[dict[str, Any]]:
    if part is None or part["type"] != "Sequence":
        return [part] if part else []
    return [*chain(*map(_steps, part.get("normalizers") or part.get("pretokenizers", ())))]


def as_bytes(ids: Iterable[int]) -> bytes:
    """As INT32. Joining bytes is the quickest way that Python has to join short runs of ids."""
    return array("i", ids).tobytes()


class WordCache:
    """Threads may share it. When it is full, it starts anew."""

    def __init__(self, encode: Encode, normalize: Callable[[str], str]) -> None:
        self._encode, self._normalize = encode, normalize
        self._plain_characters = set(filter(self._stays_visible, map(chr, range(_FIRST_SCRIPTS))))
        self.ids: dict[str, bytes] = {}

    def __call__(self, texts: Sequence[str]) -> list[bytes]:
        if len(known := self.ids) > MOST_WORDS:
            known = self.ids = {}
        split = [text.split(" ") if text else [] for text in texts]
        unknown = set(filterfalse(known.__contains__, chain.from_iterable(split)))
        odd = set(filterfalse(self._can_stand_alone, unknown))
        whole = [index for index, words in enumerate(split) if odd and not odd.isdisjoint(words)]
        new = [*unknown - odd]
        encoded = map(as_bytes, self._encode(new + [texts[index] for index in whole]))
        known.update(zip(new, encoded, strict=False))
        own = dict(zip(whole, encoded, strict=True))
        ids_of = known.__getitem__
        return [own[i] if i in own else b"".join(map(ids_of, w)) for i, w in enumerate(split)]

    def _can_stand_alone(self, word: str) -> bool:
        if not 0 < len(word) <= _LONGEST_WORD:
            return False
        is_plain = self._plain_characters.issuperset(word) or all(map(self._stays_visible, word))
        # An accent that begins a word is normalised together with the space before it.
        return is_plain and (
            word[0].isascii() or self._normalize(f"a {word}") == f"a {self._normalize(word)}"
        )

    def _stays_visible(self, character: str) -> bool:
        """One that becomes a space, or nothing, changes how the spaces around it are read."""
        both = character + (normal := self._normalize(character))
        return bool(normal) and both.isprintable() and {" ", "▁"}.isdisjoint(both)
