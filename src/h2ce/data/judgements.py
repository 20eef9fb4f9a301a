"""What is known of each of a request's candidates, from labels or from clicks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Amounts = NDArray[np.float64]

_LEAST_PROPENSITY = 0.02
"""One stray click far down a page would otherwise outweigh hundreds of others."""


class Judgements(NamedTuple):
    labels: Amounts
    """For clicks, 1 or 0."""
    weights: Amounts
    examination: Amounts | None = None
    """For clicks: the chance that the user looked at the candidate."""

    @property
    def gains(self) -> Amounts:
        """A click counts for more the less its rank is looked at, which undoes the bias."""
        if self.examination is None:
            return self.labels
        gains: Amounts = self.labels / np.maximum(self.examination, _LEAST_PROPENSITY)
        return gains

    @property
    def has_positive(self) -> bool:
        return bool((self.labels * self.weights).any())

    @property
    def has_order(self) -> bool:
        counted = self.gains[self.weights > 0]
        return bool((counted != counted[:1]).any())

    def weight_in_a_mean(self, cutoff: int) -> float:
        """Of the request's nDCG. That divides the gains by their best DCG, which would take the
        correction for clicks out again.
        """
        best = np.sort(self.gains)[::-1][:cutoff]
        ideal = 1 if self.examination is None else best @ (1 / np.log2(2 + np.arange(len(best))))
        return float(self.weights.mean() * ideal)
