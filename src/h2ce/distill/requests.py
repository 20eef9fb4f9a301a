"""The user's requests, split in two: some teach the screen, and the rest judge it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from random import Random
from typing import NamedTuple, Self

import numpy as np

from h2ce.api.errors import InvalidRequestError
from h2ce.api.geo import split_position
from h2ce.data.files.labels import labels_of
from h2ce.data.files.reading import AS_IT_IS, Reading
from h2ce.data.files.records import blamed_on
from h2ce.data.files.requests import Request, read_requests
from h2ce.data.judgements import Judgements
from h2ce.pipeline.sequences import Sequences, Tokenized
from h2ce.pipeline.tokenize import RequestTokenizer
from h2ce.terminal.progress import console, progress_bar

FEWEST_QUERIES = 50
"""On either side. With fewer, a screen that fails one query in thirty could well fail on none."""
FEWEST_CANDIDATES = 30
"""In a request that judges the screen. Smaller ones have little to gain from it."""
_SHARE_HELD_OUT, _MOST_HELD_OUT, _MOST_HELD_OUT_CANDIDATES = 0.2, 300, 30_000
_LESSON_SIZE = 16

Found = tuple[str, Request]
"""A request, after its place in the file."""


class Split(NamedTuple):
    teaching: list[Found]
    held_out: list[Found]

    @classmethod
    def of(
        cls,
        path: Path,
        validation: Path | None,
        seed: int,
        reading: Reading = AS_IT_IS,
        has_screen: bool = False,
    ) -> Self:
        """No query is on both sides, since a screen that has met a query flatters itself on it.

        Where there is a screen to start from, a side that has too few queries is left empty.
        """
        teaching = _by_query(path, seed, reading)
        pool = _by_query(validation, seed, reading) if validation else teaching
        large = {
            query: own
            for query, every in pool.items()
            if (own := [each for each in every if len(each[1].candidates) >= FEWEST_CANDIDATES])
        }
        wanted = len(large) if validation else _count_to_hold_out(large.values())
        held_out = dict(list(large.items())[:wanted])
        rest = [own for query, own in teaching.items() if query not in held_out]
        if has_screen and min(len(held_out), len(rest)) < FEWEST_QUERIES:
            return cls(_in_turns(teaching.values()) if len(teaching) >= FEWEST_QUERIES else [], [])
        to_judge = f"with {FEWEST_CANDIDATES} candidates or more, to judge"
        _check_enough(validation or path, pool, len(held_out), to_judge)
        _check_enough(path, teaching, len(rest), "besides those held out, to teach")
        return cls(_in_turns(rest), [own[0] for own in held_out.values()])

    def lessons(self, tokenizer: RequestTokenizer, tokens: int, seed: int) -> list[Sequences]:
        """Small groups of one request's candidates, up to that many tokens in all.

        More queries teach more than more candidates do, so a request gives only its share.
        """
        random, lessons = np.random.default_rng(seed), []
        with progress_bar("Reading the requests", len(self.teaching)) as advance:
            for place, found in enumerate(self.teaching):
                sequences = _tokenized(tokenizer, found).sequences
                share = tokens / (len(self.teaching) - place) / sequences.lengths.mean()
                own = list(_lessons_of(sequences, max(_LESSON_SIZE, int(share)), random))
                tokens -= sum(len(each.token_ids) for each in own)
                lessons += own
                advance("")
                if tokens <= 0:
                    break
        console.print(
            f"Teaching {sum(len(each.lengths) for each in lessons):,} candidates, from "
            f"{place + 1:,} of {len(self.teaching):,} requests; {len(self.held_out)} are held out."
        )
        return lessons

    def judging(self, tokenizer: RequestTokenizer) -> list[Tokenized]:
        return [_tokenized(tokenizer, found) for found in self.held_out]

    def judgements(self, keys_of_model: Collection[str]) -> list[Judgements | None]:
        """Of the held-out requests. One that lacks any label gets none, as clicks are too few."""

        def is_labelled(candidate: object) -> bool:
            return isinstance(candidate, dict) and candidate.get("label") is not None

        return [
            labels_of(*found, keys_of_model) if all(map(is_labelled, found[1].candidates)) else None
            for found in self.held_out
        ]


def _by_query(path: Path, seed: int, reading: Reading) -> dict[str, list[Found]]:
    """In random order. Queries that differ only in case, spacing or position are one."""
    found = [each for each in read_requests(path, reading) if each[1].candidates]
    groups: defaultdict[str, list[Found]] = defaultdict(list)
    for where, request in found:
        words = split_position(request.query)[0].casefold().split()
        groups[" ".join(words)].append((where, request))
    return dict(Random(seed).sample(list(groups.items()), len(groups)))


def _count_to_hold_out(groups: Iterable[Sequence[Found]]) -> int:
    sizes = [len(own[0][1].candidates) for own in groups]
    affordable = int(np.searchsorted(np.cumsum(sizes), _MOST_HELD_OUT_CANDIDATES, "right"))
    return max(FEWEST_QUERIES, min(int(_SHARE_HELD_OUT * len(sizes)), _MOST_HELD_OUT, affordable))


def _check_enough(path: Path, groups: dict[str, list[Found]], usable: int, purpose: str) -> None:
    if usable < FEWEST_QUERIES:
        requests = sum(map(len, groups.values()))
        fault = "too alike" if len(groups) < 2 * FEWEST_QUERIES <= requests else "too few"
        raise InvalidRequestError(
            f"the requests in {path} are {fault} to tell: it takes {FEWEST_QUERIES} different "
            f"queries {purpose} a screen, and its {requests:,} requests have {usable}. Give "
            f"{2 * FEWEST_QUERIES} different queries or more, since some teach and others judge, "
            "or a --student that has a screen and the model's format"
        )


def _in_turns(groups: Iterable[Sequence[Found]]) -> list[Found]:
    """Every query once, before any comes again."""
    return [each for turn in zip_longest(*groups) for each in turn if each is not None]


def _tokenized(tokenizer: RequestTokenizer, found: Found) -> Tokenized:
    with blamed_on(found[0], found[1].rows):
        return tokenizer(found[1].encoded())


def _lessons_of(
    sequences: Sequences, share: int, random: np.random.Generator
) -> Iterator[Sequences]:
    """Half of the share is from the front, where a retriever puts the likely answers."""
    front, rest = np.split(np.arange(len(sequences.lengths)), [share // 2])
    chosen = random.permutation(np.concatenate([front, random.permutation(rest)])[:share])
    return map(sequences.take, np.array_split(chosen, -(-len(chosen) // _LESSON_SIZE)))
