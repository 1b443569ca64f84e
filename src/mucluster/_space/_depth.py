"""Remove what depth does to the scores of log-normalised counts.

The logarithm of a few counts is biased, so shallow cells lie apart from deep ones of their type. Regressing on depth
would also remove the types that differ in size. So the bias is measured by experiment: on cells with fewer reads.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import pad

from .._math._backend import TINY, Backend

_N_KNOTS = 7  # About one for each doubling over the range of a droplet experiment.
_LEADING = 5  # The bias differs between lineages, which these components tell even in a shallow cell.
_TAIL = 0.005  # Of the cells. Beyond that, too few show the bias, and it is taken to be constant.
_PRIOR_CELLS = 3  # A ridge: it takes about this many cells at a depth to show a bias there.


@dataclass(frozen=True)
class Scored:
    """Cells' scores, and the depth at which they were read."""

    scores: np.ndarray
    depths: np.ndarray


@dataclass(frozen=True)
class DepthBias:
    """The bias at some depths, as a linear function of a cell's leading scores. In between it is interpolated."""

    knots: np.ndarray
    """Log depths. With none, there is no bias."""
    coefficients: np.ndarray
    """Knots x (1 + leading components) x components."""

    @classmethod
    def none(cls, n_components: int) -> DepthBias:
        """Return the bias that changes nothing."""
        return cls(np.zeros(0), np.zeros((0, 1, n_components), np.float32))

    @classmethod
    def fit(cls, full: Scored, thinned: Scored) -> DepthBias:
        """Find what makes the same cells agree at two depths, and leaves the mean cell where it is."""
        n_components = full.scores.shape[1]
        lowest = np.quantile(np.log(thinned.depths), _TAIL)
        highest = np.quantile(np.log(full.depths), 1 - _TAIL)
        knots = np.linspace(lowest, highest, _N_KNOTS)
        usual = _interpolation(knots, full.depths).mean(0)
        n_leading = min(_LEADING, n_components)
        units = np.append(1, np.full(n_leading, full.scores[:, :n_leading].std()))

        def terms(scores: np.ndarray, depths: np.ndarray) -> np.ndarray:
            weights = _interpolation(knots, depths) - usual
            return (weights[:, :, None] * (_leading(scores, n_leading) / units)[:, None]).reshape(len(scores), -1)

        at_full = terms(full.scores, full.depths)
        design = terms(thinned.scores, thinned.depths) - at_full
        # The noise of thinning is in both the design and the change. Instruments without it keep the fit unbiased.
        instruments = terms(full.scores, thinned.depths) - at_full
        gram = instruments.T @ design + _PRIOR_CELLS * np.eye(design.shape[1])
        solution = np.linalg.solve(gram, instruments.T @ (thinned.scores - full.scores))
        coefficients = solution.reshape(_N_KNOTS, -1, n_components) / units[:, None]
        return cls(knots, (coefficients - np.tensordot(usual, coefficients, 1)).astype(np.float32))

    def remove(self, scores: torch.Tensor, depths: np.ndarray, backend: Backend) -> torch.Tensor:
        """Return the scores without the bias."""
        if not len(self.knots):
            return scores
        weights = backend.tensor(_interpolation(self.knots, depths))
        leading = pad(scores[:, : self.coefficients.shape[1] - 1], (1, 0), value=1)
        terms = (weights[:, :, None] * leading[:, None]).flatten(1)
        return scores - terms @ backend.tensor(np.concatenate(self.coefficients))


def _leading(scores: np.ndarray, n: int) -> np.ndarray:
    return np.column_stack([np.ones(len(scores), np.float32), scores[:, :n]])


def _interpolation(knots: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Return the weight of each knot for each depth."""
    logs = np.log(np.maximum(depths, TINY))
    return np.column_stack([np.interp(logs, knots, corner) for corner in np.eye(len(knots))]).astype(np.float32)
