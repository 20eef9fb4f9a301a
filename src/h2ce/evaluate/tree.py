"""The paper's baseline: boosted trees on a model's stage-1 logit and its format's numbers."""

from collections.abc import Sequence

import numpy as np
import xgboost

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.labels import LabelledRequest
from h2ce.evaluate.agreement import CUTOFF
from h2ce.evaluate.metrics import Order, Values, grades
from h2ce.pipeline.formats.render import Renderer
from h2ce.pipeline.formats.schema import Format

_SETTINGS = {
    "objective": "rank:ndcg",
    "eval_metric": f"ndcg@{CUTOFF}",
    "ndcg_exp_gain": False,
    "learning_rate": 0.05,
    "max_depth": 4,
}
_MOST_TREES, _PATIENCE = 1000, 50
_FEWEST_REQUESTS, _ONE_HELD_OUT_IN = 20, 5


class TreeRanker:
    """LambdaMART. A fifth of its requests choose how many trees it keeps."""

    def __init__(
        self, format: Format, requests: Sequence[LabelledRequest], logits: Sequence[Sequence[float]]
    ) -> None:
        if len(requests) < _FEWEST_REQUESTS:
            raise InvalidRequestError(
                f"the trees need {_FEWEST_REQUESTS} requests whose labels differ, to learn from"
            )
        self._render = Renderer(format)
        features = list(map(self._features, requests, logits))
        graded = grades([each.judgements.gains.tolist() for each in requests])

        def matrix(chosen: Sequence[int]) -> xgboost.DMatrix:
            return xgboost.DMatrix(
                np.concatenate([features[index] for index in chosen]),
                np.concatenate([graded[index] for index in chosen]),
                group=[len(features[index]) for index in chosen],
                weight=[requests[index].judgements.weight_in_a_mean(CUTOFF) for index in chosen],
            )

        shuffled = np.random.default_rng(0).permutation(len(requests)).tolist()
        count = len(requests) // _ONE_HELD_OUT_IN
        self._trees = xgboost.train(
            _SETTINGS,
            matrix(shuffled[count:]),
            _MOST_TREES,
            evals=[(matrix(shuffled[:count]), "held_out")],
            verbose_eval=False,
            callbacks=[xgboost.callback.EarlyStopping(rounds=_PATIENCE, save_best=True)],
        )

    def order(self, request: LabelledRequest, logits: Sequence[float]) -> Order:
        """Trees give many ties, which the logit breaks."""
        features = self._features(request, logits)
        order: Order = np.lexsort(
            [-features[:, 0], -self._trees.inplace_predict(features)]
        ).tolist()
        return order

    def _features(self, labelled: LabelledRequest, logits: Sequence[float]) -> Values:
        numbers = self._render(labelled.request.encoded()).numbers
        return np.column_stack([logits, np.where(numbers[..., 1], numbers[..., 0], np.nan)])
