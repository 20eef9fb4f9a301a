"""Charts of a race, with every contender on them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter
from race import Row

_MARKERS = {"fp32": "o", "bf16": "s", "int8": "^"}


def draw_times(rows: Sequence[Row], path: Path) -> None:
    """For the README, so in a stranger's words. It takes the rows in fp32."""
    names = {
        "The paper on padded OpenVINO": "Fastest other software, no shortcuts",
        "h2ce, exact": "h2ce, no shortcuts",
        "h2ce, cascade": "h2ce, by default",
    }
    ms = {row["name"]: np.median(row["ms"]) for row in rows if row["precision"] == "fp32"}
    figure = Figure(figsize=(7, 1.9), layout="constrained")
    axes, colours = figure.subplots(), ["#999999", "#6cc3a0", "#0b7a55"]
    bars = axes.barh([*names.values()], [ms[name] for name in names], color=colours)
    axes.bar_label(bars, fmt="{:,.0f} ms", padding=4)
    axes.set(xticks=[], title="Median time to rank 100 places, on two CPU cores")
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110)


def draw(rows: Sequence[Row], path: Path) -> None:
    """One that skipped requests is placed by its ratio to the first, on those that it ran."""
    first = np.array(rows[0]["ms"]) / 1000
    seconds = [first.mean() * sum(row["ms"]) / 1000 / first[:: row["every"]].sum() for row in rows]
    figure = Figure(figsize=(9, 4.8), layout="constrained")
    axes = figure.subplots()
    peers = dict.fromkeys(row["name"] for row in rows if not row["name"].startswith("h2ce"))
    colours = {"h2ce, cascade": "#0b7a55", "h2ce, exact": "#6cc3a0"}
    colours |= zip(peers, ("C0", "C1", "C3", "C4", "C5", "C7", "C8"), strict=False)
    for time, row in sorted(zip(seconds, rows, strict=True), key=lambda each: each[0]):
        mean, colour = np.mean(row["agreement"]), colours[row["name"]]
        label = f"{time:.2f} s  {row['name']}, {row['precision']}"
        axes.plot([time, time], [mean, min(row["agreement"])], c=colour, linewidth=1, alpha=0.6)
        axes.plot(time, mean, _MARKERS[row["precision"]], c=colour, markersize=8, label=label)
    axes.set(xscale="log", xticks=[1, 2, 5, 10, 20], xlabel="Mean seconds for 1,000 places")
    axes.set_ylabel("nDCG@5 against the exact order (mean to worst)")
    axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False, fontsize=9)
    figure.savefig(path, dpi=110)
