"""Tokenize as little of a long text as gives the ids that will be kept.

A tokenizer splits text into words, and then each word by itself. So the middle of a long field can
go, if enough tokens lie in whole words before the gap, and a new word starts between the gap and
the field's end. Only the tokenizer knows its words, so each excerpt is checked once it is
tokenized, and if it falls short, the whole text is read. So is one endless word, since its first
tokens may depend on its last letter.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from h2ce.pipeline.arrays import Ints
from h2ce.pipeline.vocabulary import Located, Vocabulary

Span = tuple[int, int]

_CHARACTERS_FOR_A_TOKEN = 7  # More than prose takes.
_TAIL_SHARE = 8
_MARGIN = 32
"""Characters beside a gap, whose words a normaliser or a token with a space in it could change."""


class Excerpt(NamedTuple):
    ids: list[int]
    """As in the whole text, but for those that lie deeper than was asked for."""
    depths: Ints
    """How far each token lies into the field that holds it, or 0 outside the fields."""


class _Shortened(NamedTuple):
    text: str
    fields: list[Span]
    gaps: dict[int, int]
    """For each field that lost its middle, where."""


def excerpts(
    vocabulary: Vocabulary,
    texts: Sequence[tuple[str, Sequence[Span]]],
    depth: float,
    from_end: bool,
) -> list[Excerpt]:
    """Each text comes with its fields, and the first `depth` tokens of each are wanted.

    Depths may count from each field's end instead, and the whole text is then read.
    """
    found: dict[int, Excerpt] = {}
    for head in (depth * _CHARACTERS_FOR_A_TOKEN, math.inf)[from_end:]:
        pending = [index for index in range(len(texts)) if index not in found]
        shortened = [_shortened(*texts[index], head) for index in pending]
        located = vocabulary.locate([each.text for each in shortened])
        for index, text, tokens in zip(pending, shortened, located, strict=True):
            if (excerpt := _checked(text, tokens, depth, from_end)) is not None:
                found[index] = excerpt
    return [found[index] for index in range(len(texts))]


def _shortened(text: str, fields: Sequence[Span], head: float) -> _Shortened:
    kept, spans, gaps, position = "", [], {}, 0
    for number, (start, stop) in enumerate(fields):
        kept, field, position = kept + text[position:start], text[start:stop], stop
        if len(field) > 2 * head:
            gaps[number] = len(kept) + int(head)
            field = field[: int(head)] + field[-2 * _MARGIN - int(head) // _TAIL_SHARE :]
        spans.append((len(kept), len(kept) + len(field)))
        kept += field
    return _Shortened(kept + text[position:], spans, gaps)


def _checked(text: _Shortened, tokens: Located, depth: float, from_end: bool) -> Excerpt | None:
    depths = np.zeros(len(tokens.ids), np.int32)
    for number, field in enumerate(text.fields):
        first, stop = np.searchsorted(tokens.ends, field, side="right")
        depths[first:stop] = np.arange(1, stop - first + 1)[:: -1 if from_end else 1]
        if (gap := text.gaps.get(number)) is not None:
            deep = np.flatnonzero(tokens.opens_word[:stop] & (depths[:stop] > depth))
            starts = tokens.starts[deep[deep >= first]]
            if not ((starts <= gap - _MARGIN).any() and (starts >= gap + _MARGIN).any()):
                return None
    return Excerpt(tokens.ids, depths)
