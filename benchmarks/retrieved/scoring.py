"""Labelled requests under one plan after another. No sequence is ever scored twice."""

import hashlib
import json
import sqlite3
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from h2ce.engines.base import Engine
from h2ce.evaluate.metrics import Values, ndcg
from h2ce.pipeline.arrays import Floats
from h2ce.pipeline.candidates import sequence_keys
from h2ce.pipeline.cascade import Plan
from h2ce.pipeline.flow import Pipeline
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.request import EncodedRequest
from h2ce.pipeline.sequences import Sequences, Tokenized
from h2ce.repository import Repository
from h2ce.terminal.progress import progress_bar

CUTOFFS = 5, 10, 20


class KeptLogits:
    """A stage's engine, whose logits are kept beside its repository, under its weights' hash."""

    def __init__(self, repository: Repository, stage: Stage) -> None:
        self._repository, self._stage, self.tokens_asked = repository, stage, 0
        files = repository.manifest.sha256
        digests = "".join(files[name] for name in sorted(files) if name.startswith(f"{stage}/"))
        name = f"{stage}-{hashlib.sha256(digests.encode()).hexdigest()[:12]}.sqlite"
        self._file = sqlite3.connect(repository.folder.with_name(name), timeout=60)
        self._file.execute("create table if not exists logits (key blob primary key, logit real)")
        self._logits = dict(self._file.execute("select * from logits"))

    def __call__(self, sequences: Sequences) -> Floats:
        keys = [hashlib.blake2b(key, digest_size=16).digest() for key in sequence_keys(sequences)]
        if new := [index for index, key in enumerate(keys) if key not in self._logits]:
            logits = self._engine(sequences.take(np.array(new))).tolist()
            self._logits |= (rows := dict(zip((keys[index] for index in new), logits, strict=True)))
            with self._file:
                self._file.executemany("replace into logits values (?, ?)", rows.items())
        self.tokens_asked += len(sequences.token_ids)
        return np.array([self._logits[key] for key in keys], np.float32)

    @cached_property
    def _engine(self) -> Engine:
        return self._repository.engine(self._stage, self._repository.device())


class Judged(NamedTuple):
    kind: str
    labels: list[int]
    tokens: Tokenized


class Run(NamedTuple):
    measures: dict[str, Values]
    """For each request, in percent."""
    work: float
    """The arithmetic, with stage 1 on every candidate as 1."""


class Scoring:
    def __init__(self, folder: Path) -> None:
        repository = Repository.open(folder)
        self.layout, self._tokenize = repository.manifest.layout, repository.tokenizer()
        self.engines = {stage: KeptLogits(repository, stage) for stage in self.layout.stages}

    def read(self, path: Path, first: int | None = None) -> list[Judged]:
        """Of the file's first so many requests, those with a right place among their candidates."""
        every = map(self._judged, map(json.loads, path.read_text("utf-8").splitlines()[:first]))
        return [each for each in every if any(each.labels)]

    def run(self, requests: list[Judged], plan: Plan, **changes: Any) -> Run:
        """The changes are to the model's layout."""
        return self._run(Pipeline(replace(self.layout, **changes), self.engines), requests, plan)

    def screen_alone(self, requests: list[Judged]) -> Run:
        as_stage_1 = {Stage.POINTWISE: self.engines[Stage.SCREEN]}
        return self._run(Pipeline(self.layout, as_stage_1), requests, Plan(0))

    def _run(self, pipeline: Pipeline, requests: list[Judged], plan: Plan) -> Run:
        before, orders = self._work(), []
        with progress_bar("ranking", len(requests)) as advance:
            for request in requests:
                orders.append(pipeline(request.tokens, plan).order.tolist())
                advance("")
        every_token = sum(len(each.tokens.sequences.token_ids) for each in requests)
        return Run(measured(requests, orders), (self._work() - before) / every_token)

    def _work(self) -> int:
        return self.layout.work({stage: own.tokens_asked for stage, own in self.engines.items()})

    def _judged(self, request: Mapping[str, Any]) -> Judged:
        """The starter's own cases call their kind a `case`."""
        asked = request["query"], request["candidates"], request.get("position")
        labels = [candidate["label"] for candidate in request["candidates"]]
        tokens = self._tokenize(EncodedRequest.from_arguments(*asked))
        return Judged(request.get("kind") or request["case"], labels, tokens)


def measured(requests: list[Judged], orders: list[list[int]]) -> dict[str, Values]:
    labels = [each.labels for each in requests]
    firsts = [100.0 * (own[order[0]] > 0) for own, order in zip(labels, orders, strict=True)]
    by_cutoff = {f"nDCG@{cutoff}": ndcg(cutoff, labels, orders) for cutoff in CUTOFFS}
    return {"right first": np.array(firsts)} | by_cutoff
