"""A report as tables and as a plot."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from h2ce.bench.results import Report
from h2ce.bench.server_view import StepTime
from h2ce.terminal.tables import print_rows, printable


def print_report(report: Report) -> None:
    _print(
        ["Stage", "Sequences", "Tokens", "Median length", "Longest"],
        (
            [stage, f"{each.sequences_in_request:.0f}", f"{each.tokens_in_request:,.0f}",
             str(each.median_length), str(each.longest)]
            for stage, each in report.tokens.items()
        ),
    )  # fmt: skip
    _print(
        ["Run", "p50 ms", "p90 ms", "p99 ms", "Max ms", "Answers/s", "Sent", "Errors"],
        (
            [f"{run.mode}, {run.name}", *map(_ms, (run.p50_ms, run.p90_ms, run.p99_ms, run.max_ms)),
             f"{run.throughput:.2f}", str(len(run.samples)), str(sum(run.errors.values()))]
            for run in report.runs
        ),
    )  # fmt: skip
    steps = list(dict.fromkeys(step for run in report.runs for step in run.steps))
    _print(
        ["Queue + compute, ms", *steps],
        (
            [
                f"{run.mode}, {run.name}",
                *(_queue_and_compute(run.steps.get(step)) for step in steps),
            ]
            for run in report.runs
        ),
    )
    for error in dict.fromkeys(error for run in report.runs for error in run.errors):
        print(printable(error))
    if (capacity := report.capacity) is None:
        return
    bound = f"a p99 of {capacity.p99_bound_ms:,.0f} ms"
    if capacity.rate is None:
        print(f"No rate that was tried held {bound}.")
        return
    lost = any((run.offered_rate or 0) > capacity.rate for run in report.runs)
    rate = f"{'' if lost else 'at least '}{capacity.rate:.3g} a second"
    print(f"The highest rate that held {bound}: {rate}, at {capacity.confidence:.0%} confidence.")


def plot_report(report: Report, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for mode, label, colour in (("sweep", "fixed callers", "C0"), ("poisson", "Poisson", "C1")):
        runs = [run for run in report.runs if run.mode == mode]
        runs.sort(key=lambda run: run.offered_rate or 0)
        loads = [run.offered_rate or run.throughput for run in runs]
        if runs:
            axes.plot(loads, [run.p50_ms for run in runs], "o-", c=colour, label=f"{label}, p50")
            axes.plot(loads, [run.p99_ms for run in runs], "^:", c=colour, label=f"{label}, p99")
        for run in runs if mode == "sweep" else ():
            axes.annotate(f"  {run.name}", (run.throughput, run.p50_ms), fontsize=7, va="top")
    if report.capacity:
        axes.axhline(report.capacity.p99_bound_ms, color="grey", linewidth=1, label="p99 bound")
    axes.set(xlabel="Requests a second", ylabel="Latency, ms", xlim=(0, None), ylim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=150)


def _print(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print_rows([dict(zip(headings, row, strict=True)) for row in rows], left=headings[:1])
    print()


def _ms(value: float) -> str:
    return "failed" if math.isinf(value) else f"{value:,.1f}"


def _queue_and_compute(time: StepTime | None) -> str:
    return f"{time.queue_ms:.1f} + {time.compute_ms:.1f}" if time else ""
