"""From a request to token ids: each text is tokenized once, then cut for either stage."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np

from h2ce.api.errors import ModelError
from h2ce.api.request import Cut, EncodedRequest
from h2ce.pipeline.arrays import Floats, Ints
from h2ce.pipeline.excerpts import Span, excerpts
from h2ce.pipeline.formats.render import Renderer
from h2ce.pipeline.formats.schema import Format
from h2ce.pipeline.sequences import Sides, Tokenized, splice
from h2ce.pipeline.vocabulary import Vocabulary

_SHORT_CHARACTERS_FOR_A_TOKEN = 4


class RequestTokenizer:
    def __init__(self, format: Format, vocabulary: Vocabulary, max_tokens: int) -> None:
        self.template = vocabulary.template
        self._format = format
        self._render = Renderer(format)
        self._vocabulary = vocabulary
        self._single_room = max_tokens - self.template.overhead(sides=1)
        self._pair_room = max_tokens - self.template.overhead(sides=2)
        self._max_query_tokens = min(format.query.max_tokens, max_tokens // 2)
        self._least_room = (self._pair_room - self._max_query_tokens) // 2
        if self._fixed_tokens() >= self._least_room:
            raise ModelError(
                f"format '{format.name}': {max_tokens} tokens cannot hold a query and the labels "
                "and bucket words of two candidates; raise `max_tokens` or shorten them"
            )

    def __call__(
        self, request: EncodedRequest, first: int = 0, may_be_blank: bool = False
    ) -> Tokenized:
        """The last two arguments are the renderer's, for a request that is read in parts."""
        rendered = self._render(request, first, may_be_blank)
        prompted = self._vocabulary.prompt + rendered.query
        texts = [(prompted, [(0, len(prompted))])]
        texts += [(each.text, each.cuttable) for each in rendered.candidates]
        (query_ids, _), *encoded = self._encode(texts, cut := request.cut)
        full = len(query_ids) + np.fromiter((len(ids) for ids, _ in encoded), np.int32)
        # Whatever the format itself left out counts as one more token.
        full += np.fromiter((each.is_cut for each in rendered.candidates), bool)
        if most := cut.max_tokens_per_candidate:
            encoded = [_with_at_most(most, *each) for each in encoded]
        query = np.array(query_ids, np.int32)
        short_query = query[_kept(self._max_query_tokens, cut)]
        side_room = (self._pair_room - len(short_query)) // 2

        sides = [_cut_longest_field(ids, depths, side_room) for ids, depths in encoded]
        if self._format.cut == "longest_first":
            cuts = [
                cut_longest_first(len(query), len(ids), self._single_room) for ids, _ in encoded
            ]
            singles = [
                ids[_kept(length, cut)] for (ids, _), (_, length) in zip(encoded, cuts, strict=True)
            ]
            kept_query = np.array([length for length, _ in cuts], np.int32)
        else:
            room = self._single_room - len(short_query)
            singles = [_cut_longest_field(ids, depths, room) for ids, depths in encoded]
            kept_query = np.full(len(singles), len(short_query), np.int32)

        single_sides = _as_sides(singles, rendered.numbers)
        pair_sides = single_sides if sides == singles else _as_sides(sides, rendered.numbers)
        each_alone = np.arange(len(singles))[:, None]
        return Tokenized(
            sequences=splice(
                self.template, query, kept_query, single_sides, each_alone, cut.from_start
            ),
            truncated=kept_query + single_sides.lengths < full,
            pair_query=short_query,
            pair_sides=pair_sides,
            pair_truncated=len(short_query) + pair_sides.lengths < full,
            boosts=rendered.boosts,
            is_blank=rendered.is_blank,
            lacks_position=rendered.lacks_position,
        )

    def _encode(
        self, texts: Sequence[tuple[str, Sequence[Span]]], cut: Cut
    ) -> list[tuple[list[int], Ints | None]]:
        """The ids of the query and each candidate, and their depths if they may have to be cut."""
        room = min(self._least_room, cut.max_tokens_per_candidate or self._least_room)
        most = room * _SHORT_CHARACTERS_FOR_A_TOKEN
        short = self._vocabulary.encode([text if len(text) <= most else "" for text, _ in texts])
        encoded: list[tuple[list[int], Ints | None]] = [(ids, None) for ids in short]
        long = {
            index: text
            for index, (text, (ids, _)) in enumerate(zip(texts, encoded, strict=True))
            if len(text[0]) > most or len(ids) > room
        }

        def read(depth: float) -> None:
            found = excerpts(self._vocabulary, list(long.values()), depth, cut.from_start)
            for index, excerpt in zip(long, found, strict=True):
                encoded[index] = excerpt

        read(self._single_room + 1)
        if self._format.cut == "longest_first" and self._single_room % 2:
            # The odd token goes to the longer side, and of two excerpts neither shows its length.
            query, *candidates = (len(ids) > self._single_room for ids, _ in encoded)
            if query and any(candidates):
                read(math.inf)
        return encoded

    def _fixed_tokens(self) -> int:
        """The most tokens that a candidate's labels, separators and bucket words can take."""
        total = 0
        for field in self._format.fields:
            wordings = [field.missing or "", *field.wordings]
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


def _kept(count: int, cut: Cut) -> slice:
    return slice(-count, None) if cut.from_start and count else slice(count)


def _cut_longest_field(ids: list[int], depths: Ints | None, room: int) -> list[int]:
    """Shorten whichever of the caller's fields is longest, until the ids fit."""
    if depths is None or len(ids) <= room:
        return ids
    return [ids[kept] for kept in _shallowest(depths, room)]


def _with_at_most(own: int, ids: list[int], depths: Ints | None) -> tuple[list[int], Ints | None]:
    """So many tokens of the caller's fields, and all that lie between them."""
    if depths is None:
        return ids, depths
    kept = _shallowest(depths, own + int(np.sum(depths == 0)))
    return [ids[each] for each in kept], depths[kept]


def _shallowest(depths: Ints, count: int) -> Ints:
    return np.sort(np.argsort(depths, kind="stable")[:count])


def _as_sides(ids: Sequence[list[int]], numbers: Floats) -> Sides:
    lengths = np.fromiter(map(len, ids), np.int32)
    return Sides(np.fromiter(chain.from_iterable(ids), np.int32), lengths, numbers)
