"""Mirach's scores from separate torch operations: gather, INT8 matmul, softmax and `topk`."""

import functools
import itertools
import timeit
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

_CHUNKS = (4_096, 16_384, 65_536)


class TorchScorer:
    """Ranks per-click ads by eCPM, on torch's own threads (`torch.set_num_threads`).

    With equal bids that is the order of relevance, which is also the order of equal CPM bids.
    """

    def __init__(self, vectors: np.ndarray, bids: np.ndarray, biases: np.ndarray) -> None:
        self._codes, scales = _rounded(vectors)
        self._facts = torch.stack([scales, torch.tensor(biases), 1000 * torch.tensor(bids)], dim=1)
        self._score: Callable[..., torch.Tensor] = _score_by_column
        self._chunk = _CHUNKS[1]

    def search(self, request: Mapping[str, Any], eligible: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best ids among `eligible` (distinct and ascending int64), and their scores."""
        experts = request["experts"]
        user = (
            *_rounded(np.concatenate([experts["values"], experts["keys"]])),
            torch.tensor(experts["biases"]),
        )
        ids, scores = torch.from_numpy(eligible), torch.empty(len(eligible))
        for start in range(0, len(ids), self._chunk):
            part = slice(start, start + self._chunk)
            if len(ids) == len(self._codes):
                codes, facts = self._codes[part], self._facts[part]
            else:
                codes, facts = self._codes.index_select(0, ids[part]), self._facts.index_select(0, ids[part])
            scores[part] = self._score(codes, facts, *user)
        best = scores.topk(min(request["k"], len(ids)))
        return ids[best.indices].numpy(), best.values.numpy()

    def tune(self, request: Mapping[str, Any], eligible: np.ndarray, compiled: bool = True) -> str:
        """Keeps the fastest layout and chunk size, eager or compiled, and says which that was."""
        ways = {"eager, by column": _score_by_column, "eager, by row": _score_by_row}
        if compiled:
            torch.compiler.reset()  # after a few shapes, torch would silently stop compiling
            ways |= {name.replace("eager", "compiled"): _compiled(score) for name, score in ways.items()}
        seconds = {}
        for name, chunk in itertools.product(ways, _CHUNKS):
            self._score, self._chunk = ways[name], chunk
            seconds[name, chunk] = min(
                timeit.repeat(lambda: self.search(request, eligible), number=1, repeat=3)
            )
        name, self._chunk = min(seconds, key=seconds.__getitem__)
        self._score = ways[name]
        return f"{name}, chunks of {self._chunk:,}"


def _score_by_column(
    codes: torch.Tensor, facts: torch.Tensor, user: torch.Tensor, scales: torch.Tensor, biases: torch.Tensor
) -> torch.Tensor:
    return _ecpm(torch._int_mm(user, codes.T), facts, scales, biases)


def _score_by_row(
    codes: torch.Tensor, facts: torch.Tensor, user: torch.Tensor, scales: torch.Tensor, biases: torch.Tensor
) -> torch.Tensor:
    return _ecpm(torch._int_mm(codes, user.T).T.contiguous(), facts, scales, biases)


def _ecpm(
    dots: torch.Tensor, facts: torch.Tensor, scales: torch.Tensor, biases: torch.Tensor
) -> torch.Tensor:
    """`dots` is [values then keys, ads]: a softmax vectorises far better across ads than across experts."""
    ad_scales, ad_biases, bids_per_mille = facts.T.contiguous()
    values, keys = (dots * scales[:, None]).chunk(2)
    gates = torch.addcmul(biases[:, None], keys, ad_scales).softmax(0)
    return bids_per_mille * torch.addcmul(ad_biases, (gates * values).sum(0), ad_scales).sigmoid()


@functools.cache
def _compiled(score: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    return torch.compile(score)


def _rounded(vectors: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    codes, scales = np.empty(vectors.shape, np.int8), np.empty(len(vectors), np.float32)
    for start in range(0, len(vectors), 1024):
        part = slice(start, start + 1024)
        largest = np.abs(vectors[part]).max(axis=1, keepdims=True).astype(np.float64)
        codes[part] = np.rint(vectors[part].astype(np.float64) * 127 / np.where(largest > 0, largest, 1))
        scales[part] = largest[:, 0] / 127
    return torch.from_numpy(codes), torch.from_numpy(scales)
