from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from h2ce.bench.settings import Mode, Settings
from h2ce.cli import options
from h2ce.data.files.reading import Reading
from h2ce.pipeline.formats.schema import Format

Workload = Annotated[
    Path | None,
    Argument(
        exists=True, dir_okay=False, help="Requests.", show_default="20 of 100 invented places"
    ),
]
Url = Annotated[str, Option(metavar="HOST:PORT", help="The server's gRPC port.")]
_LOCAL = "127.0.0.1:8001"


def bench(
    file: Workload = None,
    url: Url = _LOCAL,
    served_model: options.ServedModel = None,
    mode: Annotated[list[Mode] | None, Option(help="May be repeated.", show_default="all")] = None,
    runs: Annotated[int, Option(min=1, help="Timed requests in a run.")] = Settings.runs,
    warm_up: Annotated[
        int, Option(min=0, help="Untimed requests before a run.")
    ] = Settings.warm_up,
    top_k: options.TopK = None,
    exact: options.Exact = False,
    callers: Annotated[
        list[int] | None,
        Option(
            min=1, help="Callers at once in the sweep. May be repeated.", show_default="1 to 16"
        ),
    ] = None,
    p99_ms: Annotated[
        float | None,
        Option(
            min=0.001,
            help="The latency that 99% of Poisson requests must meet.",
            show_default="5 medians",
        ),
    ] = None,
    poisson_requests: Annotated[
        int, Option(min=1, help="The requests to send at each rate.")
    ] = Settings.poisson_requests,
    trials: Annotated[int, Option(min=1, help="How many rates to try.")] = Settings.trials,
    json: Annotated[Path | None, Option(dir_okay=False, help="Write every sample here.")] = None,
    plot: Annotated[
        Path | None, Option(dir_okay=False, help="Draw latency against load, as .png or .svg.")
    ] = None,
    column: options.Columns = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Measure a running server's latency and capacity."""
    import asyncio

    import msgspec

    from h2ce.bench.results import Report
    from h2ce.bench.run import bench
    from h2ce.bench.show import plot_report, print_report
    from h2ce.bench.workload import read_workload

    # All that could fail after an hour of measuring fails now.
    modes = tuple(mode or Mode)
    paths = [path.resolve() for path in (file, json, plot) if path is not None]
    if len(set(paths)) < len(paths):
        raise BadParameter("the workload, --json and --plot must be different files")
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
    if plot is not None:
        import matplotlib  # noqa: F401

        if plot.suffix not in (".png", ".svg") or set(modes) == {Mode.SINGLE}:
            raise BadParameter("--plot needs a .png or .svg file, and the sweep or poisson mode")

    so_far: list[Report] = []

    def save(report: Report) -> None:
        so_far[:] = [report]
        if json is not None:
            json.write_bytes(msgspec.json.encode(report))

    levels = tuple(sorted(set(callers or Settings.callers)))
    settings = Settings(
        modes, warm_up, runs, top_k, exact, levels, p99_ms, poisson_requests, trials, served_model
    )
    try:
        workload = read_workload(file, _reading(column, encoding, url, served_model))
        save(report := asyncio.run(bench(url, workload, settings, save)))
    finally:  # The runs that finished are shown, however it ends.
        for each in so_far:
            print_report(each)
    if plot is not None:
        plot_report(report, plot)
    if any(run.errors for run in report.runs if run.mode != Mode.POISSON):
        raise Exit(1)


def perf_analyzer(
    file: Workload = None,
    url: Url = _LOCAL,
    served_model: options.ServedModel = None,
    top_k: options.TopK = None,
    exact: options.Exact = False,
    program: Annotated[str, Option(help="Its name or path.")] = "perf_analyzer",
    option: Annotated[
        list[str] | None,
        Option("--option", "-o", help="Passed on, as in -o=--concurrency-range=1:4."),
    ] = None,
    column: options.Columns = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Run NVIDIA's perf_analyzer against a server."""
    from h2ce.bench.perf_analyzer import run_perf_analyzer
    from h2ce.bench.workload import read_workload

    requests = [
        request.encoded(top_k, exact)._replace(model=served_model)
        for request in read_workload(file, _reading(column, encoding, url, served_model))
    ]
    raise Exit(run_perf_analyzer(program, url, requests, option or ()))


def _reading(columns: list[str] | None, encoding: str, url: str, model: str | None) -> Reading:
    def served_format() -> Format:
        from h2ce.client.grpc import Client

        with Client(url, model=model) as client:
            return client.model_info().format

    return replace(options.reading(columns, encoding), format=served_format)
