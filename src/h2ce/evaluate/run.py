"""Rank each labelled request exactly and with any cascade, and measure every order found."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from ir_measures import RR, P, R, nDCG

from h2ce.api.errors import InvalidRequestError
from h2ce.api.limits import DEFAULT_TOP_K
from h2ce.api.result import Ranking
from h2ce.data.clicks import PositionBias
from h2ce.data.files.labels import LabelledRequest, read_labelled
from h2ce.data.files.reading import AS_IT_IS, Reading
from h2ce.data.files.records import blamed_on
from h2ce.evaluate.metrics import Scored, Values, grades, measured_over_ties, paired_difference
from h2ce.evaluate.orders import (
    AGAINST,
    CASCADE,
    INPUT_ORDER,
    STAGE_1,
    TREES,
    asymmetries,
    logits_in,
    orders_in,
    stage_2_name,
)
from h2ce.evaluate.report import Asymmetry, CascadeSummary, Report, Row, Table
from h2ce.evaluate.trec import TrecFiles
from h2ce.evaluate.verdict import Verdict
from h2ce.storage.versioned import sha256_of
from h2ce.terminal.progress import progress_bar

if TYPE_CHECKING:
    from h2ce.client.grpc import Client
    from h2ce.reranker import Reranker


@dataclass(frozen=True)
class Settings:
    top_ks: Sequence[int] = (5, DEFAULT_TOP_K)
    cutoff: int = 5
    by: Sequence[str] = ()
    """Request fields to break the results down by."""
    relevant_from: float | None = None
    """The least label that MRR, precision and recall count. By default, any above 0."""
    against: Path | None = None
    position_bias: float | None = None
    """Of a click log. None estimates it."""
    tree: Path | None = None
    """Requests for the baseline's trees to learn from."""
    details: bool = True
    """Whether a model with a cascade is also measured without it, which takes far longer."""


class Evaluation:
    def __init__(
        self,
        path: Path,
        settings: Settings,
        reading: Reading = AS_IT_IS,
    ) -> None:
        self._settings, self._top_ks = settings, sorted({k for k in settings.top_ks if k >= 2})
        stated = None if settings.position_bias is None else PositionBias(settings.position_bias)
        given, self._bias = read_labelled(path, stated, reading)
        self._for_trees: list[LabelledRequest] = []
        if settings.tree:
            if sha256_of(settings.tree) == sha256_of(path):
                raise InvalidRequestError("the trees must learn from other requests than these")
            taught, _ = read_labelled(settings.tree, stated, reading)
            self._for_trees = [each for each in taught if each.judgements.has_order]
        kept = [
            index
            for index, each in enumerate(given)
            if each.judgements.weights.any() and any(map(self._is_relevant, each.labels))
        ]
        self._requests = [given[index] for index in kept]
        self._left_out = len(given) - len(self._requests)
        if not self._requests:
            raise InvalidRequestError(f"{path} has no request with a relevant candidate")
        for field in settings.by:
            if all(each.request.fields.get(field) is None for each in self._requests):
                raise InvalidRequestError(f"no request in {path} has a `{field}` to group by")
        labels = [each.labels for each in self._requests]
        judgements = [each.judgements for each in self._requests]
        self._graded = grades([each.gains.tolist() for each in judgements])
        self._weights = np.array([each.weight_in_a_mean(settings.cutoff) for each in judgements])
        self._binary = [[int(self._is_relevant(label)) for label in each] for each in labels]
        self._trec = TrecFiles(given, kept)
        self._runs: dict[str, list[Scored]] = defaultdict(list)
        self._runs[INPUT_ORDER] = [Scored(range(len(each))) for each in labels]
        if settings.against:
            self._runs[AGAINST] = self._trec.read(settings.against)

    def run(self, reranker: "Client | Reranker", runs_folder: Path | None = None) -> Report:
        if runs_folder:
            runs_folder.mkdir(parents=True, exist_ok=True)
            if (against := self._settings.against) and against.parent.samefile(runs_folder):
                raise InvalidRequestError(
                    f"the runs would be written over {against}; name a new folder"
                )
        has_cascade = reranker.model_info().cascade is not None
        exact = self._rank_exactly(reranker, self._settings.details or not has_cascade)
        gaps = np.concatenate([[], *map(asymmetries, exact)])
        served = exactly = stage_2_name(self._top_ks[-1], False) if len(gaps) else STAGE_1
        if cascaded := _rankings(reranker, self._requests, None) if has_cascade else []:
            self._runs[served := CASCADE] = [Scored(own.order, logits_in(own)) for own in cascaded]
        if runs_folder:
            own = {name: run for name, run in self._runs.items() if name != AGAINST}
            self._trec.write(runs_folder, self._graded, own)

        values = {name: self._measures(run) for name, run in self._runs.items()}
        ndcgs = {name: next(iter(own.values())) for name, own in values.items()}
        let_in = {
            k: measured_over_ties(R @ k, self._binary, self._runs[STAGE_1])
            for k in (self._top_ks if exact else ())
        }
        baseline = next(name for name in (AGAINST, STAGE_1, INPUT_ORDER) if name in values)
        return Report(
            verdicts=[
                Verdict.of(served, rival, ndcgs, self._weights)
                for rival in (INPUT_ORDER, AGAINST, TREES)
                if rival in ndcgs
            ],
            left_out=self._left_out,
            truncated=sum(result.truncated for own in exact or cascaded for result in own),
            baseline=baseline,
            position_bias=self._bias,
            asymmetry=Asymmetry.of(gaps) if len(gaps) else None,
            cascade=self._summary(exact, cascaded, exactly, ndcgs) if exact and cascaded else None,
            tables=[
                _table(field, group, members, self._weights, values, let_in, baseline)
                for (field, group), members in self._groups().items()
            ],
        )

    def _rank_exactly(self, reranker: "Client | Reranker", in_full: bool) -> list[Ranking]:
        """The trees need stage 1's logits, even where no exact run is asked for."""
        if not (in_full or self._settings.tree):
            return []
        rankings = _rankings(reranker, self._requests, in_full * max(self._top_ks, default=0))
        top_ks = self._top_ks if any(each.preferences for each in rankings) else ()
        logits = list(map(logits_in, rankings))
        for ranking, own in zip(rankings, logits, strict=True):
            for name, order in orders_in(ranking, top_ks).items():
                self._runs[name].append(Scored(order, own))
        if self._settings.tree:
            from h2ce.evaluate.tree import TreeRanker

            taught = list(map(logits_in, _rankings(reranker, self._for_trees, top_k=0)))
            trees = TreeRanker(reranker.model_info().format, self._for_trees, taught)
            self._runs[TREES] = list(map(Scored, map(trees.order, self._requests, logits), logits))
        return rankings

    def _is_relevant(self, label: float) -> bool:
        return label > 0 and label >= (self._settings.relevant_from or 0)

    def _summary(
        self, exact: list[Ranking], cascaded: list[Ranking], against: str, ndcgs: dict[str, Values]
    ) -> CascadeSummary:
        was, now = ndcgs[against], ndcgs[CASCADE]
        worst, stages = int(np.argmin(now - was)), [each.stage for own in cascaded for each in own]
        return CascadeSummary(
            against=against,
            change=paired_difference(now, was, self._weights),
            worst_change=float(now[worst] - was[worst]),
            worst_request=self._requests[worst].where,
            survivors=100 - 100 * stages.count(0) / len(stages),
            contenders=stages.count(2) / len(cascaded),
            dropped_winners=sum(
                theirs[0].index in {result.index for result in own if not result.stage}
                for theirs, own in zip(exact, cascaded, strict=True)
            ),
            degraded=sum(each.degraded for each in cascaded),
        )

    def _measures(self, run: Sequence[Scored]) -> dict[str, Values]:
        """nDCG comes first, and is the one that runs are compared by."""
        k = self._settings.cutoff
        binary = {"MRR": RR, "P@1": P @ 1, f"P@{k}": P @ k}
        return {f"nDCG@{k}": measured_over_ties(nDCG @ k, self._graded, run)} | {
            name: measured_over_ties(measure, self._binary, run) for name, measure in binary.items()
        }

    def _groups(self) -> dict[tuple[str | None, str | None], list[int]]:
        groups: dict[tuple[str | None, str | None], list[int]] = {
            (None, None): list(range(len(self._requests)))
        }
        for field in dict.fromkeys(self._settings.by):
            named = sorted((_group_of(each, field), i) for i, each in enumerate(self._requests))
            for group, index in named:
                groups.setdefault((field, group), []).append(index)
        return groups


def _rankings(
    reranker: "Client | Reranker", requests: Sequence[LabelledRequest], top_k: int | None
) -> list[Ranking]:
    """Exact with a K, and otherwise by the model's cascade."""
    rankings, exact = [], top_k is not None
    with progress_bar("ranking" if exact else "with the cascade", len(requests)) as advance:
        for where, request, _ in requests:
            with blamed_on(where, request.rows):
                asked = request.query, request.candidates, request.position, top_k
                rankings.append(reranker.rerank(*asked, exact=exact))
            advance("")
    return rankings


def _group_of(labelled: LabelledRequest, field: str) -> str:
    value = labelled.request.fields.get(field)
    return value if isinstance(value, str) else json.dumps(value)


def _table(
    field: str | None,
    group: str | None,
    members: list[int],
    weights: Values,
    values: dict[str, dict[str, Values]],
    let_in: dict[int, Values],
    baseline: str,
) -> Table:
    def mean(of_all: Values) -> float:
        return float(np.average(of_all[members], weights=weights[members]))

    def row(run: str) -> Row:
        own, base = (next(iter(values[name].values()))[members] for name in (run, baseline))
        means = {measure: mean(each) for measure, each in values[run].items()}
        return Row(
            run, means, None if run == baseline else paired_difference(own, base, weights[members])
        )

    recall = {k: mean(each) for k, each in let_in.items()}
    return Table(field, group, len(members), list(map(row, values)), recall)
