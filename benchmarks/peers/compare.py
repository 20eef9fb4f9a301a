"""h2ce, through Triton and gRPC, against its peers: the same text, in turns, in one run."""

import argparse
import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from chart import draw, draw_times
from contenders import Case, Contender, earlier_h2ce, h2ce_server, in_process, infinity, llama_cpp
from race import Row, race, ratios, tune

from h2ce.api.target import Precision, Target
from h2ce.bench.results import this_hardware
from h2ce.data.files.requests import Request, read_requests
from h2ce.export.run import export
from h2ce.models.checkpoint import Model, load_model
from h2ce.pipeline.formats.render import Renderer

MODEL = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
PRECISIONS: tuple[Precision, ...] = ("fp32", "bf16", "int8")
SELDOM = 15
ONE_STAGE = [  # (name, the worker's function, precision, on every how many requests)
    ("Padded OpenVINO", "openvino", "fp32", 1),
    ("Padded OpenVINO", "openvino", "bf16", 3),
    ("CTranslate2", "ctranslate2", "int8", 3),
    ("OpenVINO GenAI", "openvino_genai", "fp32", SELDOM),
    ("Optimum on ONNX Runtime", "optimum", "fp32", SELDOM),
    ("sentence-transformers", "sentence_transformers", "fp32", SELDOM),
    ("sentence-transformers", "sentence_transformers", "bf16", SELDOM),
]
TWO_STAGES = [
    ("The paper on padded OpenVINO", "paper_in_openvino", "fp32", 1),
    ("The paper on padded OpenVINO", "paper_in_openvino", "bf16", 1),
    ("The paper in transformers", "paper_in_transformers", "fp32", 3),
]


class Field(ExitStack):
    """The contenders of one race, which end with it."""

    def __init__(
        self, model: Model, requests: Sequence[Request], options: argparse.Namespace
    ) -> None:
        super().__init__()
        self.model, self.options, self.python = model, options, options.peers / "bin/python"
        self.folder = options.work
        rendered = map(Renderer(model.config.format), (request.encoded() for request in requests))
        self.cases = [
            Case(request, each.query, each.texts)
            for request, each in zip(requests, rendered, strict=True)
        ]

    def ours(self, precision: Precision) -> tuple[Contender, Contender]:
        calibration = self.options.calibration if precision == "int8" else None
        if not (repository := self.folder / precision).exists():
            export(self.model, repository, Target.chosen(precision=precision), calibration)
        exact, cascade = self.enter_context(h2ce_server(precision, repository))
        exact.every = self.options.every
        return exact, cascade

    def peers(self, table: Sequence[tuple[str, str, str, int]]) -> list[Contender]:
        """The first of a table is its fastest in fp32."""
        chosen = [each for each in table if each[2] in self.options.precisions]
        return [self.peer(*each) for each in (chosen[:1] if self.options.fastest else chosen)]

    def peer(self, name: str, function: str, precision: str, every: int) -> Contender:
        peer = self.enter_context(in_process(name, precision, self.python, function, MODEL))
        peer.every = every * self.options.every
        tune(peer, [case._replace(texts=case.texts[:200]) for case in self.cases[:2]])
        return peer


def one_stage(requests: Sequence[Request], options: argparse.Namespace) -> list[Row]:
    with Field(load_model(options.distilled), requests, options) as field:
        ours = [each for precision in options.precisions for each in field.ours(precision)]
        for exact in ours[::2]:
            exact.every *= 6
        peers, servers = field.peers(ONE_STAGE), []
        for precision in ("fp32", "int8") if options.llama_server else ():
            servers.append(
                llama_cpp(precision, options.llama_server, field.python, MODEL, field.folder)
            )
        # Infinity's batch size is fixed as it starts, and it runs sentence-transformers inside.
        for tuned in peers[-2:] if options.infinity else ():
            program = options.infinity / "bin/infinity_emb"
            servers.append(infinity(tuned.precision, program, MODEL, tuned.batch_size))
        for server in servers:
            peers.append(field.enter_context(server))
            peers[-1].every = SELDOM
        return race([*peers, *ours], field.cases)


def two_stages(requests: Sequence[Request], options: argparse.Namespace) -> list[Row]:
    """The peers' heads are untrained, so only their times mean anything."""
    with Field(load_model("starter"), requests, options) as field:
        contenders = [each for precision in options.precisions for each in field.ours(precision)]
        contenders += field.peers(TWO_STAGES)
        if options.earlier:
            release = earlier_h2ce(options.earlier / "bin/python", field.folder / "earlier")
            contenders.append(field.enter_context(release))
        return race(contenders, field.cases)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("requests", type=Path)
    parser.add_argument("output", type=Path, help="the samples, as JSON")
    parser.add_argument(
        "--distilled", type=Path, help=f"{MODEL} with a screen; or else starter runs"
    )
    parser.add_argument(
        "--work", type=Path, required=True, help="exports are kept here, and reused"
    )
    parser.add_argument("--first", type=int, help="use only so many of the requests")
    parser.add_argument("--every", type=int, default=1, help="run the slow ones so much less often")
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    parser.add_argument("--fastest", action="store_true", help="leave out the other peers")
    parser.add_argument("--calibration", type=Path, help="other requests, for int8")
    parser.add_argument("--peers", type=Path, required=True, help="the peers' environment")
    parser.add_argument("--infinity", type=Path, help="Infinity's environment")
    parser.add_argument("--earlier", type=Path, help="the environment of an earlier h2ce")
    parser.add_argument("--llama-server", type=Path, help="llama.cpp's program")
    options = parser.parse_args()
    requests = [request for _, request in read_requests(options.requests)][: options.first]

    rows = (one_stage if options.distilled else two_stages)(requests, options)
    options.output.write_text(json.dumps({"hardware": this_hardware(), "rows": rows}) + "\n")
    print(*ratios(rows), sep="\n")
    if options.distilled and not options.fastest:
        draw(rows, options.output.with_suffix(".png"))
    elif not options.distilled and "fp32" in options.precisions:
        draw_times(rows, options.output.with_suffix(".png"))


if __name__ == "__main__":
    main()
