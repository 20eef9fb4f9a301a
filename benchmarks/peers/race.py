"""Contenders in turns on the same requests, and how their times and their orders compare."""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle
from random import Random
from typing import Any

import numpy as np
from contenders import Answer, Case, Contender
from scipy.special import expit

from h2ce.evaluate.agreement import agreement
from h2ce.terminal.progress import console, progress_bar

BATCH_SIZES = (4, 8, 16, 32, 64)
Row = dict[str, Any]


def tune(contender: Contender, cases: Sequence[Case]) -> None:
    contender.run(cases[0])
    seconds = dict.fromkeys(BATCH_SIZES, 0.0)
    for case, sizes in zip(cases, cycle([BATCH_SIZES, BATCH_SIZES[::-1]])):  # Drift then cancels.
        for size in sizes:
            contender.batch_size = size
            seconds[size] += contender.run(case).seconds
    contender.batch_size = min(seconds, key=seconds.__getitem__)
    console.print(f"{contender.name}, {contender.precision}: batches of {contender.batch_size}")


def race(contenders: Sequence[Contender], cases: Sequence[Case]) -> list[Row]:
    """Orders are judged against the first contender's, on the requests that it ran."""
    answers: list[dict[int, Answer]] = [{} for _ in contenders]
    for contender in contenders:
        contender.run(cases[-1]._replace(texts=cases[-1].texts[:100]))
    with progress_bar("racing", len(cases)) as advance:
        for number, case in enumerate(cases):
            for turn in Random(number).sample(range(len(contenders)), len(contenders)):
                if number % contenders[turn].every == 0:
                    answers[turn][number] = contenders[turn].run(case)
            advance("")
    return [_row(each, own, answers[0]) for each, own in zip(contenders, answers, strict=True)]


def ratios(rows: Sequence[Row]) -> Iterator[str]:
    """Each of ours against each of the others, on the requests that both ran."""
    for row in rows:
        p50, p95 = np.percentile(row["ms"], [50, 95])
        yield f"{row['name']}, {row['precision']}: p50 {p50:.0f} ms, p95 {p95:.0f} ms"
    for ours in (row for row in rows if row["name"].startswith("h2ce")):
        yield (
            f"{ours['name']}, {ours['precision']}: {np.mean(ours['ms']):.0f} ms; nDCG@5 "
            f"{np.mean(ours['agreement']):.3f}, at worst {min(ours['agreement']):.3f}, by rank "
            f"{np.mean(ours['by_rank']):.3f}; same winner {np.mean(ours['same_winner']):.1%}"
        )
        for peer in (row for row in rows if not row["name"].startswith("h2ce")):
            every = math.lcm(peer["every"], ours["every"])
            ms = np.array([row["ms"][:: every // row["every"]] for row in (peer, ours)])
            drawn = ms[:, np.random.default_rng(0).integers(ms.shape[1], size=(2000, ms.shape[1]))]
            low, high = np.percentile(np.divide(*drawn.sum(axis=2)), [2.5, 97.5])
            ratio = f"{ms[0].sum() / ms[1].sum():.2f} ({low:.2f} to {high:.2f})"
            yield f"  {ratio} times as fast as {peer['name']}, {peer['precision']}"


def _row(contender: Contender, answers: dict[int, Answer], exact: dict[int, Answer]) -> Row:
    pairs = [(exact[number], own) for number, own in answers.items() if number in exact]
    return {
        "name": contender.name,
        "precision": contender.precision,
        "batch_size": contender.batch_size or None,
        "every": contender.every,
        "ms": [round(1000 * own.seconds) for own in answers.values()],
        "agreement": [round(_agreement(*pair), 4) for pair in pairs],
        "by_rank": [round(agreement(np.array(a.order), np.array(b.order)), 4) for a, b in pairs],
        "same_winner": [int(theirs.order[0] == own.order[0]) for theirs, own in pairs],
        "logit_error": max(np.abs(np.subtract(a.logits, b.logits)).max() for a, b in pairs),
    }


def _agreement(exact: Answer, own: Answer) -> float:
    """nDCG@5, with the exact model's scores as gains."""
    scores = expit(sorted(exact.logits, reverse=True))
    return agreement(np.array(exact.order), np.array(own.order), scores)
