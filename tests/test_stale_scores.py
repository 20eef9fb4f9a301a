"""An engine that answers with an earlier call's scores must never be served."""

import numpy as np
import pytest

from h2ce import ModelError, ServerError
from h2ce.api.target import CPU
from h2ce.engines.parity import Reference
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.pack import pack
from h2ce.repository import Repository
from tests.sabotage import Sabotage
from tests.support import served


@pytest.mark.parametrize("rows", [1, 4, 24])
@pytest.mark.parametrize("answers_for", [0, -2], ids=["the first call", "the call before"])
def test_it_is_seen_even_within_the_tolerance(tiny_repository, rows, answers_for):
    repository, stage, calls = Repository.open(tiny_repository), Stage.PAIRWISE, []
    real, shape = repository.engine(stage, CPU), repository.manifest.layout.row_shape(stage)
    reference = Reference.load(tiny_repository / "pairwise/1/reference.npz")
    scale = 0.05 / np.ptp(reference.logits)
    reference = reference._replace(logits=scale * reference.logits)

    def stale(sequences):
        assert len(pack(sequences, shape)[0].segments) == rows
        calls.append(scale * real(sequences))
        return calls[max(answers_for, -len(calls))]

    reference.check_in_turns(lambda each: scale * real(each), rows, "fp16", "it")
    with pytest.raises(ModelError, match="an earlier call's scores"):
        reference.check_in_turns(stale, rows, "fp16", "it")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [({"lag": 1}, "an earlier call's scores"), ({"hop": 0.01}, "off by 0.01 in the ensemble")],
    ids=["stale scores", "a bad hop to the next step"],
)
def test_it_stops_the_server_from_starting(tiny_repository, tmp_path, fault, cause):
    with (
        Sabotage(tmp_path).set(**fault).applied(),
        pytest.raises(ServerError, match=cause),
        served(tiny_repository),
    ):
        pass
