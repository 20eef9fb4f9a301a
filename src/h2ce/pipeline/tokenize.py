"""From a request to token ids: each text is tokenized once, then cut for either stage."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from h2ce.api.errors import ModelError
from h2ce.api.request import EncodedRequest
from h2ce.pipeline.arrays import Floats, Ints
from h2ce.pipeline.formats.render import RenderedCandidate, Renderer
from h2ce.pipeline.formats.schema import Format, NumberField
from h2ce.pipeline.sequences import Sides, Tokenized, splice
from h2ce.pipeline.vocabulary import Vocabulary


class RequestTokenizer:
    def __init__(self, format: Format, vocabulary: Vocabulary, max_tokens: int) -> None:
        self.template = vocabulary.template
        self._format = format
        self._render = Renderer(format)
        self._vocabulary = vocabulary
        self._single_room = max_tokens - self.template.overhead(sides=1)
        self._pair_room = max_tokens - self.template.overhead(sides=2)
        self._max_query_tokens = min(format.query.max_tokens, max_tokens // 2)
        if self._fixed_tokens() >= (self._pair_room - self._max_query_tokens) // 2:
            raise ModelError(
                f"format '{format.name}': {max_tokens} tokens cannot hold a query and the labels "
                "and bucket words of two candidates; raise `max_tokens` or shorten them"
            )

    def __call__(self, request: EncodedRequest) -> Tokenized:
        rendered = self._render(request)
        encoded = self._vocabulary.encode([rendered.query, *(c.text for c in rendered.candidates)])
        query = np.array(next(encoded), np.int32)
        short_query = query[: self._max_query_tokens]
        side_room = (self._pair_room - len(short_query)) // 2

        query_lengths, full_lengths, singles, sides = [], [], [], []
        for candidate, ids in zip(rendered.candidates, encoded, strict=True):
            depths = self._depths_in_fields(candidate) if len(ids) > side_room else None
            if self._format.cut == "longest_first":
                query_length, length = cut_longest_first(len(query), len(ids), self._single_room)
                singles.append(ids[:length])
            else:
                query_length = len(short_query)
                singles.append(_cut_longest_field(ids, depths, self._single_room - query_length))
            sides.append(_cut_longest_field(ids, depths, side_room))
            query_lengths.append(query_length)
            full_lengths.append(len(query) + len(ids))

        kept_query, full = np.array(query_lengths, np.int32), np.array(full_lengths, np.int32)
        single_sides = _as_sides(singles, rendered.numbers)
        pair_sides = single_sides if sides == singles else _as_sides(sides, rendered.numbers)
        each_alone = np.arange(len(singles))[:, None]
        return Tokenized(
            sequences=splice(self.template, query, kept_query, single_sides, each_alone),
            truncated=kept_query + single_sides.lengths < full,
            pair_query=short_query,
            pair_sides=pair_sides,
            pair_truncated=len(short_query) + pair_sides.lengths < full,
        )

    def _depths_in_fields(self, candidate: RenderedCandidate) -> Ints:
        """How far each token lies into the caller's field that holds it, or 0 outside them."""
        token_ends = self._vocabulary.token_ends(candidate.text)
        depths = np.zeros(len(token_ends), np.int32)
        for first, stop in np.searchsorted(token_ends, candidate.cuttable, side="right"):
            depths[first:stop] = np.arange(1, stop - first + 1)
        return depths

    def _fixed_tokens(self) -> int:
        """The most tokens that a candidate's labels, separators and bucket words can take."""
        total = 0
        for field in self._format.fields:
            buckets = field.buckets if isinstance(field, NumberField) else ()
            wordings = [field.missing or "", *(bucket.words for bucket in buckets)]
            texts = [field.label + words + self._format.separator for words in wordings]
            total += max(map(len, self._vocabulary.encode(texts)))
        return total


def cut_longest_first(first: int, second: int, room: int) -> tuple[int, int]:
    """The lengths that transformers' `longest_first` leaves of two texts."""
    if first > second:
        second, first = cut_longest_first(second, first, room)
        return first, second
    first = min(first, room // 2)
    return first, min(second, room - first)


def _cut_longest_field(ids: list[int], depths: Ints | None, room: int) -> list[int]:
    """Shorten whichever of the caller's fields is longest, from its end, until the ids fit."""
    if depths is None:
        return ids
    return [ids[kept] for kept in np.sort(np.argsort(depths, kind="stable")[:room])]


def _as_sides(ids: Sequence[list[int]], numbers: Floats) -> Sides:
    lengths = np.fromiter(map(len, ids), np.int32)
    return Sides(np.fromiter(chain.from_iterable(ids), np.int32), lengths, numbers)
