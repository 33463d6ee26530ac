"""Ads to compare a click with. Each comes with the correction for how often it is drawn."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_FLATTENING = 0.5  # of ads' frequencies, so that rare ads are drawn too


class Negatives(NamedTuple):
    rows: Tensor  # of the catalogue, rising
    corrections: Tensor  # minus the log of each one's chance of being drawn


class Sampler:
    """An ad with no exposure is never drawn, or the towers would learn that new ads are bad ones."""

    def __init__(self, exposures: np.ndarray) -> None:
        shares = torch.from_numpy(exposures**_FLATTENING)
        self.shares = shares / shares.sum()
        self._rows = self.shares.nonzero()[:, 0]
        self._bounds = self.shares[self._rows].cumsum(0)[:-1].contiguous()

    def draws(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        return self._rows[
            torch.bucketize(torch.rand(count, dtype=torch.float64, generator=generator), self._bounds)
        ]

    def negatives(self, count: int, generator: torch.Generator | None = None) -> Negatives:
        if count >= len(self._rows):
            return Negatives(self._rows, torch.zeros(len(self._rows)))
        rows = self.draws(count, generator).unique()
        return Negatives(rows, -(-(count * (-self.shares[rows]).log1p()).expm1()).log().float())
