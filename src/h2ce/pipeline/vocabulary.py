"""A model's tokenizer, set up so that whatever a user types stays text."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from tokenizers import Tokenizer

from h2ce.api.errors import ModelError
from h2ce.pipeline.arrays import Bools, Ints
from h2ce.pipeline.sequences import Template
from h2ce.pipeline.words import WordCache, as_bytes, reads_words_alone

_TEXTS_AT_ONCE = 256  # An encoding takes some 100 bytes a token, and a text may be long.


class Located(NamedTuple):
    ids: list[int]
    starts: Ints
    ends: Ints
    """In characters."""
    opens_word: Bools


class Preparation(msgspec.Struct, frozen=True):
    """What a published model does to text, whatever its format."""

    prompt: str = ""
    """Goes before the query."""
    lower_case: bool = False


class Vocabulary:
    def __init__(self, path: Path, preparation: Preparation = Preparation()) -> None:  # noqa: B008
        self.prompt = preparation.prompt
        try:
            spec = msgspec.json.decode(path.read_bytes())
            special = [token["content"] for token in spec["added_tokens"] if token["special"]]
            _hide_from_unigram(spec, special)
            if preparation.lower_case:
                steps = filter(None, [{"type": "Lowercase"}, spec["normalizer"]])
                spec["normalizer"] = {"type": "Sequence", "normalizers": list(steps)}
            self._tokenizer = Tokenizer.from_buffer(msgspec.json.encode(spec))
        except Exception as error:  # tokenizers raises plain Exception.
            raise ModelError(f"{path} is not a usable tokenizer: {error}") from None
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True
        self.size: int = self._tokenizer.get_vocab_size()
        self.template = self._read_template(path)
        self.has_token_types = any(self._tokenizer.encode("a", "b").type_ids)

        normalize = getattr(self._tokenizer.normalizer, "normalize_str", str)
        self.words = WordCache(self._encode_whole, normalize) if reads_words_alone(spec) else None

        borders = {token for part in self.template for token in part}
        if any(borders.intersection(typed) for typed in self._encode_whole(special)):
            raise ModelError(f"{path} turns typed text into special tokens, which is not supported")

    def has_the_ids_of(self, other: "Vocabulary") -> bool:
        return bool(self._tokenizer.get_vocab() == other._tokenizer.get_vocab())

    def encode(self, texts: Sequence[str]) -> list[bytes]:
        """Each text's ids as INT32, with no special tokens added."""
        return self.words(texts) if self.words else [*map(as_bytes, self._encode_whole(texts))]

    def locate(self, texts: Sequence[str]) -> Iterator[Located]:
        """The ids, with where each token lies. `encode` is quicker for not tracking that."""
        for encoding in _in_batches(self._tokenizer.encode_batch, texts):
            offsets = np.fromiter(chain.from_iterable(encoding.offsets), np.int32)
            opens_word = np.diff(encoding.word_ids, prepend=-1) != 0
            yield Located(encoding.ids, offsets[::2], offsets[1::2], opens_word)

    def _encode_whole(self, texts: Sequence[str]) -> Iterator[list[int]]:
        return (each.ids for each in _in_batches(self._tokenizer.encode_batch_fast, texts))

    def _read_template(self, path: Path) -> Template:
        probe = self._tokenizer.encode("a", "b")
        gaps: tuple[list[int], ...] = ([], [], [])
        gap = 0
        for token, text in zip(probe.ids, probe.sequence_ids, strict=True):
            if text is None:
                gaps[gap].append(token)
            else:
                gap = text + 1
        if not all(gaps):
            raise ModelError(f"{path} does not put special tokens around a pair of texts")
        return Template(*map(tuple, gaps))


def _in_batches(encode: Callable[..., list[Any]], texts: Sequence[str]) -> Iterator[Any]:
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        yield from encode(texts[start : start + _TEXTS_AT_ONCE], add_special_tokens=False)


def _hide_from_unigram(spec: dict[str, Any], special: list[str]) -> None:
    """Keep the special tokens' ids, under names that no text can match.

    A Unigram vocabulary such as XLM-R's lists `</s>` among its ordinary pieces, so it would match
    one that is typed, or normalised from a look-alike. A plain space never reaches the model.
    """
    if "unk_id" not in spec["model"]:
        return
    for piece in spec["model"]["vocab"]:
        if piece[0] in special:
            piece[0] += " "
    for token in spec["added_tokens"]:
        if token["special"]:
            token["content"] += " "
