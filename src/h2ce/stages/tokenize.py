"""From a request to token ids: each text is tokenized once, then cut for either stage."""

from collections.abc import Sequence

import numpy as np
from tokenizers import Encoding

from h2ce.arrays import Floats, Ints
from h2ce.errors import ModelError
from h2ce.formats.render import RenderedCandidate, Renderer
from h2ce.formats.schema import Format, NumberField
from h2ce.request import EncodedRequest
from h2ce.stages.sequences import Sides, Tokenized, splice
from h2ce.stages.vocabulary import Vocabulary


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
        encodings = self._vocabulary.encode(
            [rendered.query, *(c.text for c in rendered.candidates)]
        )
        query = np.array(next(encodings).ids, np.int32)
        short_query = query[: self._max_query_tokens]
        side_room = (self._pair_room - len(short_query)) // 2

        query_lengths, full_lengths, singles, sides = [], [], [], []
        for candidate, encoding in zip(rendered.candidates, encodings, strict=True):
            ids = np.array(encoding.ids, np.int32)
            if self._format.cut == "longest_first":
                query_length, length = cut_longest_first(len(query), len(ids), self._single_room)
                singles.append(ids[:length])
            else:
                query_length = len(short_query)
                room = self._single_room - query_length
                singles.append(_cut_longest_field(ids, encoding, candidate, room))
            sides.append(_cut_longest_field(ids, encoding, candidate, side_room))
            query_lengths.append(query_length)
            full_lengths.append(len(query) + len(ids))

        kept_query, full = np.array(query_lengths, np.int32), np.array(full_lengths, np.int32)
        single_sides = _as_sides(singles, rendered.numbers)
        pair_sides = _as_sides(sides, rendered.numbers)
        each_alone = np.arange(len(singles))[:, None]
        return Tokenized(
            sequences=splice(self.template, query, kept_query, single_sides, each_alone),
            truncated=kept_query + single_sides.lengths < full,
            pair_query=short_query,
            pair_sides=pair_sides,
            pair_truncated=len(short_query) + pair_sides.lengths < full,
        )

    def _fixed_tokens(self) -> int:
        """The most tokens that a candidate's labels, separators and bucket words can take."""
        total = 0
        for field in self._format.fields:
            buckets = field.buckets if isinstance(field, NumberField) else ()
            wordings = [field.missing or "", *(bucket.words for bucket in buckets)]
            texts = [field.label + words + self._format.separator for words in wordings]
            total += max(len(encoding) for encoding in self._vocabulary.encode(texts))
        return total


def cut_longest_first(first: int, second: int, room: int) -> tuple[int, int]:
    """The lengths that transformers' `longest_first` leaves of two texts."""
    if first > second:
        second, first = cut_longest_first(second, first, room)
        return first, second
    first = min(first, room // 2)
    return first, min(second, room - first)


def _cut_longest_field(
    ids: Ints, encoding: Encoding, candidate: RenderedCandidate, room: int
) -> Ints:
    """Shorten whichever of the caller's fields is longest, from its end, until the ids fit."""
    if len(ids) <= room:
        return ids
    token_ends = np.array(encoding.offsets)[:, 1]
    depth_in_field = np.zeros(len(ids), np.int32)
    for span in candidate.cuttable:
        first, stop = np.searchsorted(token_ends, span, side="right")
        depth_in_field[first:stop] = np.arange(1, stop - first + 1)
    kept: Ints = ids[np.sort(np.argsort(depth_in_field, kind="stable")[:room])]
    return kept


def _as_sides(ids: Sequence[Ints], numbers: Floats) -> Sides:
    lengths = np.array([len(side) for side in ids], np.int32)
    return Sides(np.concatenate([np.empty(0, np.int32), *ids]), lengths, numbers)
