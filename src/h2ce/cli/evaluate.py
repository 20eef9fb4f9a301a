from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from h2ce.api.limits import DEFAULT_TIMEOUT_SECONDS, MAX_CANDIDATES, MAX_TOP_K
from h2ce.cli import options
from h2ce.cli.source import Source


def evaluate(
    file: Annotated[
        Path, Argument(exists=True, dir_okay=False, help="Labelled requests, or a click log.")
    ],
    url: options.Url = None,
    served_model: options.ServedModel = None,
    tls: options.UseTls = False,
    tls_ca: options.TlsCa = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT_SECONDS,
    repository: options.Repository = None,
    model: options.LocalModel = None,
    format: options.Format = None,
    device: options.Device = None,
    details: Annotated[
        bool,
        Option("--details", help="Also measure each stage without the cascade, which is slower."),
    ] = False,
    top_k: Annotated[
        list[int] | None,
        Option(
            min=0,
            max=MAX_TOP_K,
            help="Show the details at this K; repeat it for several. The largest sets the cost.",
            show_default="5 and 10",
        ),
    ] = None,
    cutoff: Annotated[int, Option(min=1, max=MAX_CANDIDATES, help="The k of nDCG@k and P@k.")] = 5,
    by: Annotated[
        list[str] | None, Option(metavar="FIELD", help="Break down by this request field.")
    ] = None,
    relevant_from: Annotated[
        float | None,
        Option(min=0, help="The least label that is relevant.", show_default="any above 0"),
    ] = None,
    against: Annotated[
        Path | None,
        Option(metavar="RUN", exists=True, dir_okay=False, help="Compare with this TREC run."),
    ] = None,
    tree: Annotated[
        Path | None,
        Option(
            metavar="TRAIN",
            exists=True,
            dir_okay=False,
            help="Also rank by boosted trees, fitted on these to stage 1's logit and the numbers.",
        ),
    ] = None,
    runs: Annotated[
        Path | None, Option(metavar="DIR", file_okay=False, help="Write TREC runs and qrels here.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print all details as JSON.")] = False,
    position_bias: options.PositionBias = None,
    places: options.Places = None,
    column: options.Columns = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Tell whether a model beats the order in a click log, or in labelled requests."""
    import msgspec

    from h2ce.evaluate.report import print_report
    from h2ce.evaluate.run import Evaluation, Settings

    source = Source(url, tls, tls_ca, timeout, repository, model, format, device, served_model)
    details = details or as_json or bool(top_k)
    top_ks = top_k or Settings.top_ks
    settings = Settings(
        top_ks, cutoff, by or (), relevant_from, against, position_bias, tree, details
    )
    reading = options.reading(column, encoding, places)
    with source.opened() as reranker:
        evaluation = Evaluation(file, settings, reading.for_format(reranker.model_info().format))
        report = evaluation.run(reranker, runs)
    if as_json:
        print(msgspec.json.encode(report).decode())
    else:
        print_report(report, details)
