"""An evaluation's results, as data and as tables."""

from typing import Self

import msgspec
import numpy as np

from h2ce.data.clicks import PositionBias
from h2ce.evaluate.metrics import Difference, Values
from h2ce.evaluate.verdict import Verdict, print_verdicts
from h2ce.terminal.tables import print_rows, printable


class Row(msgspec.Struct):
    run: str
    measures: dict[str, float]
    """Means over the requests, in percent."""
    gain: Difference | None
    """In nDCG, over the baseline."""


class Table(msgspec.Struct):
    field: str | None
    group: str | None
    """The field's value. Both are None for all requests together."""
    requests: int
    rows: list[Row]
    stage_1_recall: dict[int, float]
    """By K: the percentage of a request's relevant candidates that stage 1 lets into the top K."""


class Asymmetry(msgspec.Struct):
    """Of |M(A, B) + M(B, A) - 1|."""

    pairs: int
    mean: float
    p95: float
    max: float

    @classmethod
    def of(cls, gaps: Values) -> Self:
        return cls(len(gaps), *map(float, (gaps.mean(), np.percentile(gaps, 95), gaps.max())))


class CascadeSummary(msgspec.Struct):
    against: str
    change: Difference
    """In nDCG."""
    worst_change: float
    worst_request: str
    survivors: float
    """The percentage of the candidates that stage 1 scored."""
    contenders: float
    """In a request, on average."""
    dropped_winners: int
    """Requests whose exact winner did not survive the screen."""
    degraded: int


class Report(msgspec.Struct):
    verdicts: list[Verdict]
    left_out: int
    """Requests with no relevant candidate, on which every order scores 0."""
    truncated: int
    baseline: str
    position_bias: PositionBias | None
    asymmetry: Asymmetry | None
    cascade: CascadeSummary | None
    tables: list[Table]


def print_report(report: Report, details: bool = True) -> None:
    measure, requests = next(iter(report.tables[0].rows[0].measures)), report.tables[0].requests
    print_verdicts(report.verdicts, measure, requests, is_a_log=bool(report.position_bias))
    for table in report.tables if details else report.tables[1:]:
        title = "All" if table.field is None else f"{table.field} = {table.group}"
        print(printable(f"{title[:120]}: {table.requests:,} requests"))
        print_rows([_cells(row, report.baseline) for row in table.rows], left=("Run",))
        if table.stage_1_recall:
            shares = (f"{share:.1f}% at K={k}" for k, share in table.stage_1_recall.items())
            print(f"Relevant candidates in stage 1's top K: {', '.join(shares)}")
        print()
    if details and (cascade := report.cascade):
        print(
            f"The cascade passes {cascade.survivors:.0f}% of the candidates to stage 1, and "
            f"{cascade.contenders:.1f} a request to stage 2. Every other run is exact.\n"
            f"Against {cascade.against}, it changes nDCG by {cascade.change}, and at worst by "
            f"{cascade.worst_change:+.2f} ({printable(cascade.worst_request)}).\n"
            f"Requests whose exact winner its screen dropped: {cascade.dropped_winners:,}"
        )
        if cascade.degraded:
            print(f"Requests that lost a stage to the timeout: {cascade.degraded:,}")
    if details and (gaps := report.asymmetry):
        print(
            f"|M(A,B) + M(B,A) - 1| over {gaps.pairs:,} pairs: mean {gaps.mean:.3f}, "
            f"95th percentile {gaps.p95:.3f}, largest {gaps.max:.3f}"
        )
    if report.position_bias:
        print(report.position_bias)
    if report.left_out:
        lacking = "click" if report.position_bias else "relevant candidate"
        print(f"Requests left out, having no {lacking}: {report.left_out:,}")
    if report.truncated:
        print(f"Candidates cut by the token limit: {report.truncated:,}")


def _cells(row: Row, baseline: str) -> dict[str, str]:
    measures = {name: f"{value:.2f}" for name, value in row.measures.items()}
    return {"Run": row.run} | measures | {f"nDCG less {baseline} (95%)": str(row.gain or "")}
