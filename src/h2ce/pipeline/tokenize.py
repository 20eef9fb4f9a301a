"""From a request to token ids: each text is tokenized once, then cut for either stage."""

import math
from collections.abc import Sequence

import numpy as np

from h2ce.api.errors import ModelError
from h2ce.pipeline.arrays import Floats, Ints
from h2ce.pipeline.excerpts import Excerpt, Span, excerpts
from h2ce.pipeline.formats.render import Renderer
from h2ce.pipeline.formats.schema import Format
from h2ce.pipeline.request import Cut, EncodedRequest
from h2ce.pipeline.sequences import Sides, Tokenized
from h2ce.pipeline.vocabulary import Vocabulary
from h2ce.pipeline.words import as_bytes

_SHORT_CHARACTERS_FOR_A_TOKEN, _BYTES_FOR_AN_ID = 4, 4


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
        rendered, cut = self._render(request, first, may_be_blank), request.cut
        # Text 0 is the query. Few texts are long enough to need cutting, and they are set aside.
        texts = [self._vocabulary.prompt + rendered.query, *rendered.texts]
        room = min(self._least_room, cut.max_tokens_per_candidate or self._least_room)
        most = room * _SHORT_CHARACTERS_FOR_A_TOKEN
        ids = self._vocabulary.encode([text if len(text) <= most else "" for text in texts])
        long = {
            index: (text, rendered.cuttable(index - 1) if index else [(0, len(text))])
            for index, text in enumerate(texts)
            if len(text) > most or len(ids[index]) > room * _BYTES_FOR_AN_ID
        }
        found = self._excerpts(long, cut) if long else {}
        for index, excerpt in found.items():
            ids[index] = as_bytes(excerpt.ids)
        found.pop(0, None)

        query, uncut = np.frombuffer(ids[0], np.int32), _as_sides(ids[1:], rendered.numbers)
        short_query = query[_kept(self._max_query_tokens, cut)]
        if limit := cut.max_tokens_per_candidate:
            found = {index: _with_at_most(limit, each) for index, each in found.items()}
            ids = [as_bytes(found[i].ids) if i in found else own for i, own in enumerate(ids)]

        def cut_to(room: int) -> list[bytes]:
            own = {index: _cut_longest_field(each, room) for index, each in found.items()}
            return [own.get(index, each) for index, each in enumerate(ids)][1:] if own else ids[1:]

        in_pairs = cut_to((self._pair_room - len(short_query)) // 2)
        if self._format.cut == "longest_first":
            kept_query, alone = self._cut_longest_first(len(query), ids[1:], cut)
        else:
            kept_query = np.full(len(in_pairs), len(short_query), np.int32)
            alone = cut_to(self._single_room - len(short_query))
        sides = uncut if alone == ids[1:] and not limit else _as_sides(alone, rendered.numbers)
        shorter = None if in_pairs == alone else _as_sides(in_pairs, rendered.numbers)
        # Whatever the format itself left out counts as one more token.
        full = len(query) + uncut.lengths + rendered.is_cut
        return Tokenized(
            self.template,
            query[_kept(self._single_room, cut)],
            kept_query,
            sides,
            truncated=kept_query + sides.lengths < full,
            pair_query=short_query,
            shorter_sides=shorter,
            pair_truncated=len(short_query) + (shorter or sides).lengths < full,
            boosts=rendered.boosts,
            keeps_query_end=cut.from_start,
            is_blank=rendered.is_blank,
            lacks_position=rendered.lacks_position,
        )

    def _excerpts(self, texts: dict[int, tuple[str, list[Span]]], cut: Cut) -> dict[int, Excerpt]:
        def read(depth: float) -> dict[int, Excerpt]:
            found = excerpts(self._vocabulary, list(texts.values()), depth, cut.from_start)
            return dict(zip(texts, found, strict=True))

        found = read(self._single_room + 1)
        if self._format.cut == "longest_first" and self._single_room % 2:
            # The odd token goes to the longer side, and of two excerpts neither shows its length.
            too_long = [index for index, each in found.items() if len(each.ids) > self._single_room]
            if too_long[:1] == [0] and too_long[1:]:
                return read(math.inf)
        return found

    def _cut_longest_first(
        self, query: int, candidates: list[bytes], cut: Cut
    ) -> tuple[Ints, list[bytes]]:
        """How much of the query stays beside each candidate, and what stays of that candidate."""
        kept_query, kept = np.full(len(candidates), query, np.int32), list(candidates)
        for index, ids in enumerate(candidates):
            if query + (length := len(ids) // _BYTES_FOR_AN_ID) > self._single_room:
                kept_query[index], length = cut_longest_first(query, length, self._single_room)
                kept[index] = ids[_kept(length * _BYTES_FOR_AN_ID, cut)]
        return kept_query, kept

    def _fixed_tokens(self) -> int:
        """The most tokens that a candidate's labels, separators and bucket words can take."""
        total = 0
        for field in self._format.fields:
            wordings = [field.missing or "", *field.wordings]
            texts = [field.label + words + self._format.separator for words in wordings]
            total += max(map(len, self._vocabulary.encode(texts))) // _BYTES_FOR_AN_ID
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


def _cut_longest_field(text: Excerpt, room: int) -> bytes:
    """Shorten whichever of the caller's fields is longest, until the ids fit."""
    return as_bytes(text.ids[kept] for kept in _shallowest(text.depths, room).tolist())


def _with_at_most(own: int, text: Excerpt) -> Excerpt:
    """So many tokens of the caller's fields, and all that lie between them."""
    kept = _shallowest(text.depths, own + int(np.sum(text.depths == 0)))
    return Excerpt([text.ids[each] for each in kept], text.depths[kept])


def _shallowest(depths: Ints, count: int) -> Ints:
    return np.sort(np.argsort(depths, kind="stable")[:count])


def _as_sides(ids: Sequence[bytes], numbers: Floats) -> Sides:
    lengths = np.fromiter(map(len, ids), np.int32, len(ids)) // _BYTES_FOR_AN_ID
    return Sides(np.frombuffer(b"".join(ids), np.int32), lengths, numbers)
