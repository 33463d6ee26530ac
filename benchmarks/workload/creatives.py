"""What ads are worth, whatever their targeting: clustered vectors, bids and biases."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

_CLUSTERS = 256
_CHUNK = 8_192


class Creatives(NamedTuple):
    """float32 and read-only. A vector's length is about 1."""

    vectors: np.ndarray
    bids: np.ndarray
    biases: np.ndarray


def cluster_centres(seed: int, dim: int) -> np.ndarray:
    centres = np.random.default_rng([seed, 10]).standard_normal((_CLUSTERS, dim), np.float32)
    return centres / np.linalg.norm(centres, axis=1, keepdims=True)


@functools.lru_cache(maxsize=1)
def draw_creatives(ads: int, seed: int, dim: int) -> Creatives:
    """Workloads that differ only in their eligible share get the very same arrays."""
    centres, vectors = 0.8 * cluster_centres(seed, dim), np.empty((ads, dim), np.float32)

    def fill(start: int) -> None:
        random, chunk = np.random.default_rng([seed, 11, start]), vectors[start : start + _CHUNK]
        random.standard_normal(dtype=np.float32, out=chunk)
        chunk *= 0.6 / dim**0.5
        chunk += centres[random.integers(_CLUSTERS, size=len(chunk))]

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, ads, _CHUNK)))
    random = np.random.default_rng([seed, 12])
    bids, biases = random.lognormal(0.0, 0.5, ads), random.normal(-4.5, 0.5, ads)
    creatives = Creatives(vectors, bids.astype(np.float32), biases.astype(np.float32))
    for array in creatives:
        array.flags.writeable = False
    return creatives


def draw_experts(random: np.random.Generator, centres: np.ndarray, experts: int) -> dict[str, np.ndarray]:
    """Each expert likes one cluster, and has weaker tastes about everything else."""
    liked = centres[random.integers(len(centres), size=experts)]
    return {
        "values": 2 * liked + random.standard_normal(liked.shape, np.float32),
        "keys": 3 * liked + random.standard_normal(liked.shape, np.float32),
        "biases": 0.5 * random.standard_normal(experts, np.float32),
    }
