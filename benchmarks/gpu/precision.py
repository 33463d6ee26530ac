"""INT8 beside FP16: the same kernels on the same tables, with the vectors stored either way."""

import copy

import numpy as np
import torch

from benchmarks.gpu.corpus import Corpus
from mirach_kernels.batch import Batch
from mirach_kernels.gpu.backend import GpuBackend
from mirach_kernels.gpu.halves import half_backend, halves
from mirach_kernels.tables import Changes


def in_halves(corpus: Corpus) -> GpuBackend:
    """Ads beyond those whose floats were kept repeat their vectors, which is good only for timing."""
    vectors = corpus.floats.vectors
    backend = half_backend(copy.copy(corpus.backend.device), lambda ids: vectors[ids % len(vectors)])
    backend.update(corpus.backend.resident.tables, Changes(*[np.empty(0, np.int64)] * 4, is_first=True))
    return backend


def half_batch(corpus: Corpus, request: dict) -> Batch:
    return corpus.batch([request])._replace(experts=halves(_experts(request)))


def kept_shares(corpus: Corpus, requests: list[dict]) -> dict[str, float]:
    """The mean share of the float64 top K that each keeps. All ads must be eligible, with their floats."""
    half, place = in_halves(corpus), corpus.backend.device.place
    vectors, biases, bids = (torch.tensor(part, device=place).double() for part in corpus.floats)
    kept: dict[str, list[float]] = {"int8": [], "fp16": []}
    for request in requests:
        values, logits = (vectors @ torch.tensor(_experts(request)).to(vectors).T).chunk(2, dim=1)
        gates = (logits + torch.tensor(request["experts"]["biases"]).to(vectors)).softmax(dim=1)
        best = (bids * ((gates * values).sum(dim=1) + biases).sigmoid()).topk(request["k"]).indices.tolist()
        rankings = corpus.backend.search(corpus.batch([request])) + half.search(half_batch(corpus, request))
        for shares, ranking in zip(kept.values(), rankings, strict=True):
            shares.append(np.isin(best, ranking.best["id"]).mean())
    return {name: float(np.mean(shares)) for name, shares in kept.items()}


def _experts(request: dict) -> np.ndarray:
    return np.concatenate([request["experts"]["values"], request["experts"]["keys"]], dtype=np.float32)
