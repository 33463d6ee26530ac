"""The engine's scoring formula, in floats and with gradients."""

from typing import NamedTuple

from torch import Tensor


class Experts(NamedTuple):
    values: Tensor  # [users, experts, dim]
    keys: Tensor  # [users, experts, dim]
    biases: Tensor  # [users, experts]

    def take(self, rows: Tensor) -> "Experts":
        return Experts(*(each.index_select(0, rows) for each in self))


def gates(experts: Experts, vectors: Tensor) -> Tensor:
    """[users, experts, ads]. `vectors` is [ads, dim] for all users, or [users, ads, dim] for each."""
    return (experts.keys @ vectors.mT + experts.biases[..., None]).softmax(1)


def relevance(experts: Experts, vectors: Tensor, biases: Tensor) -> Tensor:
    """[users, ads]"""
    values = experts.values @ vectors.mT
    return (values[:, 0] if values.shape[1] == 1 else (gates(experts, vectors) * values).sum(1)) + biases


def flops_per_pair(experts: int, dim: int) -> int:
    """A multiply and an add for each term of each dot product, and five operations a gate."""
    return 2 * dim + 1 if experts == 1 else experts * (4 * dim + 5) + 1
