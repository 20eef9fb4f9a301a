"""What each stage learns from one request, with labels or with clicks."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import batched, permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.labels import LabelledRequest
from h2ce.data.files.records import blamed_on
from h2ce.data.judgements import Amounts, Judgements
from h2ce.pipeline.arrays import Bools, Floats, Ints
from h2ce.pipeline.sequences import Sequences, Tokenized
from h2ce.pipeline.tokenize import RequestTokenizer
from h2ce.terminal.progress import progress_bar

SAMPLED_OF_EACH_CLASS = 16
DRAWN_FOR_PAIRS = 4
_FEWEST_GROUPS, _LARGEST_GROUP = 500, 32


class Labelled(NamedTuple):
    tokens: Tokenized
    judgements: Judgements
    """No label is above 1, and the file's mean weight is 1."""


class Examples(NamedTuple):
    """From one request."""

    sequences: Sequences
    targets: Floats
    weights: Amounts | float = 1.0
    examination: Amounts | None = None
    """Where the targets are clicks: the chance that each was looked at."""
    tied_pairs: int = 0
    """Drawn and left out, since equal labels state no order."""
    leads: Floats | float = 0.0
    """Of anchored pairs: what stage 1 adds to the logit of each."""

    @property
    def order_weights(self) -> Amounts:
        """[i, j]: how much it counts that i comes before j."""
        weights = np.broadcast_to(self.weights, self.targets.shape)
        of_both: Amounts = np.sqrt(weights[:, None] * weights)
        if self.examination is None:
            of_both *= self.targets[:, None] > self.targets
        else:
            gains = Judgements(self.targets.astype(float), weights, self.examination).gains
            of_both *= gains[:, None] * (1 - np.eye(len(gains)))
        return of_both


def tokenized(
    path: Path, requests: Sequence[LabelledRequest], tokenizer: RequestTokenizer
) -> list[Labelled]:
    if not any(each.judgements.has_positive for each in requests):
        raise InvalidRequestError(
            f"{path} has no candidate with a label above 0, or a click, and a weight above 0"
        )
    are_clicks = requests[0].judgements.examination is not None  # A rate of clicks is a chance.
    highest = 1 if are_clicks else max(own.judgements.labels.max(initial=0) for own in requests)
    usual = np.concatenate([each.judgements.weights for each in requests]).mean()
    found = []
    with progress_bar("Tokenizing the requests", len(requests)) as advance:
        for where, request, (labels, weights, looks) in requests:
            with blamed_on(where, request.rows):
                tokens = tokenizer(request.encoded())
            found.append(Labelled(tokens, Judgements(labels / highest, weights / usual, looks)))
            advance("")
    return found


def in_groups(requests: Sequence[LabelledRequest], is_a_log: bool) -> list[list[int]]:
    """Pages with one query and the same results are learned together, since their texts are then
    encoded once. Groups are small in a small log, which would otherwise have too few steps.
    """
    size = min(len(requests) // _FEWEST_GROUPS, _LARGEST_GROUP) if is_a_log else 1
    alike = defaultdict(list)
    for index, (_, page, judgements) in enumerate(requests):
        if judgements.weights.any():
            results = frozenset(str(each.get("id", each.get("name"))) for each in page.records)
            alike[page.query, results].append(index)
    return sorted([*group] for own in alike.values() for group in batched(own, max(1, size)))


def pointwise_examples(request: Labelled, random: np.random.Generator) -> Examples:
    labels, weights, examination = request.judgements
    if examination is None:
        classes = [np.flatnonzero(own & (weights > 0)) for own in (labels > 0, labels == 0)]
        chosen = np.concatenate([random.permutation(c)[:SAMPLED_OF_EACH_CLASS] for c in classes])
    else:
        # A result that was seldom looked at says little by going unclicked, and costs as much as
        # any other. So it is drawn only that often, and then stands for those that were not drawn.
        chances = np.where(labels > 0, 1, examination)
        chosen = np.flatnonzero((random.random(len(labels)) < chances) & (weights > 0))
        weights, examination = weights / chances, examination[chosen]
    targets = labels[chosen].astype(np.float32)
    return Examples(request.tokens.sequences.take(chosen), targets, weights[chosen], examination)


def pairwise_examples(
    request: Labelled, shortlist: Ints, head_starts: Floats, random: np.random.Generator
) -> Examples:
    """From the candidates that stage 1 lets through. A head start is the anchor times a logit."""
    tokens, judgements = request
    shortlist = random.permutation(shortlist[judgements.weights[shortlist] > 0])
    has_clicks = judgements.examination is not None
    pairs, first_wins, weights = (_by_clicks if has_clicks else _by_labels)(judgements, shortlist)
    kept = weights > 0
    weights = weights[kept] * np.sqrt(judgements.weights[pairs[kept]].prod(axis=1))
    targets = first_wins[kept].astype(np.float32)
    sequences, leads = tokens.spliced(pairs[kept]), np.subtract(*head_starts[pairs[kept].T])
    return Examples(sequences, targets, weights, None, int(sum(~kept)), leads)


def _by_labels(judgements: Judgements, shuffled: Ints) -> tuple[Ints, Bools, Amounts]:
    """The ordered pairs of four. Those with equal labels have no weight."""
    pairs = np.array(list(permutations(shuffled[:DRAWN_FOR_PAIRS], 2)), np.int32).reshape(-1, 2)
    first, second = judgements.labels[pairs.T]
    return pairs, first > second, (first != second).astype(float)


def _by_clicks(judgements: Judgements, shuffled: Ints) -> tuple[Ints, Bools, Amounts]:
    """A click beats three others, clicked or not, and weighs as its inverse propensity.

    Two results then win against each other as often as they are relevant (Joachims et al., 2017).
    """
    gains = judgements.gains
    wins = [
        (clicked, other)
        for clicked in shuffled[gains[shuffled] > 0]
        for other in shuffled[shuffled != clicked][: DRAWN_FOR_PAIRS - 1]
    ]
    won = np.array(wins, np.int32).reshape(-1, 2)
    first_wins = np.repeat([True, False], len(won))
    return np.concatenate([won, won[:, ::-1]]), first_wins, np.tile(gains[won[:, 0]], 2)
