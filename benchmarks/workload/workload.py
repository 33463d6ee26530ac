"""One corpus and its requests. An ad's id is its position, and its bid is per click."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.workload.attributes import TYPES
from benchmarks.workload.creatives import Creatives, cluster_centres, draw_creatives, draw_experts
from benchmarks.workload.expressions import Expressions, draw_expressions, spell
from benchmarks.workload.personas import Personas

_ADS_PER_TEXT = 4


class Workload:
    """`eligible` is the share of the ads that a user may see. At 1, every ad's targeting is `true`."""

    def __init__(self, ads: int, eligible: float, seed: int, dim: int = 128, experts: int = 8) -> None:
        if not 0 < eligible <= 1:
            raise ValueError(f"eligible: expected a share above 0 and at most 1, got {eligible}")
        self.ads, self.eligible, self.seed, self.dim, self.experts = ads, eligible, seed, dim, experts
        self.attributes = dict(TYPES)
        self.expressions: Expressions | None = None
        self._personas = Personas(np.random.default_rng([seed, 1]))
        self._centres = cluster_centres(seed, dim)
        self._texts = pa.array(["true"])
        random = np.random.default_rng([seed, 2])
        if eligible < 1:
            self.expressions = draw_expressions(random, -(-ads // _ADS_PER_TEXT), eligible, self._personas)
            self._texts = spell(self.expressions)
        count = len(self._texts)
        self.text_of_ad = random.permutation(
            np.append(np.arange(count), random.integers(count, size=ads - count))
        )

    @functools.cached_property
    def texts(self) -> list[str]:
        return self._texts.to_pylist()

    @functools.cached_property
    def _creatives(self) -> Creatives:
        return draw_creatives(self.ads, self.seed, self.dim)

    @property
    def vectors(self) -> np.ndarray:
        return self._creatives.vectors

    @property
    def bids(self) -> np.ndarray:
        return self._creatives.bids

    @property
    def biases(self) -> np.ndarray:
        return self._creatives.biases

    def tables(self, rows: int = 100_000) -> Iterator[pa.Table]:
        for start in range(0, self.ads, rows):
            part = slice(start, min(start + rows, self.ads))
            yield pa.table(
                {
                    "id": np.arange(part.start, part.stop),
                    "targeting": self._texts.take(self.text_of_ad[part]).cast(pa.string()),
                    "bid": self.bids[part],
                    "bias": self.biases[part],
                    "embedding": pa.FixedSizeListArray.from_arrays(self.vectors[part].ravel(), self.dim),
                }
            )

    def records(self, count: int | None = None) -> Iterator[dict[str, Any]]:
        """The first `count` ads, or all of them. An embedding is a NumPy array."""
        for ad, text in enumerate(self.text_of_ad[:count].tolist()):
            yield {
                "id": ad,
                "targeting": self.texts[text],
                "bid": float(self.bids[ad]),
                "bias": float(self.biases[ad]),
                "embedding": self.vectors[ad],
            }

    def request(self, number: int, k: int = 1000) -> dict[str, Any]:
        """Each number is a different user, and the same one at every eligible share."""
        random = np.random.default_rng([self.seed, 3, number])
        attributes = self._personas.user(random)
        return {
            "k": k,
            "attributes": attributes,
            "experts": draw_experts(random, self._centres, self.experts),
        }
