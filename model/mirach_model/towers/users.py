"""The user's towers. Each turns its own signal into an expert, and a trunk tells it what the others see."""

import torch
from torch import Tensor
from torch.nn import functional

from mirach_model.inputs.users import AGES, UserArrays
from mirach_model.towers.gate import Experts
from mirach_model.towers.layers import Curves, Layer, Linear, dropped
from mirach_model.towers.sequence import MEMORIES, SequenceTower
from mirach_model.towers.sizes import Sizes


class CohortTower(Layer):
    """Who the user is and where the request comes from: every feature that is not a history of ads."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.tokens = self.weights(sizes.user_tokens, sizes.dim, spread=0.05)
        self.numbers = Curves(sizes.user_numbers, sizes.dim, 0.05)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        rows = functional.embedding(tokens, self.tokens)
        return 4 * (rows.sum(1) / max(tokens.shape[1], 1) ** 0.5 + self.numbers(positions))


class CoengagementTower(Layer):
    """What those who engaged with the same things go on to click. Each surface has a say of its own."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.ids = self.weights(sizes.ids, sizes.dim, spread=0.02)
        self.by_surface = self.weights(sizes.surfaces, sizes.dim, mean=1.0)

    def forward(self, surfaces: Tensor) -> Tensor:
        sums = functional.embedding_bag(
            surfaces.flatten(0, 1), self.ids, mode="sum", padding_idx=0, sparse=self.is_sparse
        )
        counts = surfaces.count_nonzero(2)[..., None] + 1
        return (sums.view(len(surfaces), *self.by_surface.shape) * counts.rsqrt() * self.by_surface).sum(1)


class SemanticTower(Layer):
    """What the user's recent ads say, as the sentence encoder read them."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.out = Linear(2 * sizes.sentences, sizes.dim, 4.0)

    def forward(self, weights: Tensor, sentences: Tensor) -> Tensor:
        return self.out((weights[:, ::2] @ sentences).flatten(1))


class UserTowers(Layer):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        dim, count, self._gated = sizes.dim, len(sizes.signals), sizes.gated
        self.sequence, self.cohort = SequenceTower(sizes), CohortTower(sizes)
        self.coengagement = CoengagementTower(sizes)
        self.semantic = SemanticTower(sizes) if sizes.sentences else None
        self.by_idleness = self.weights(AGES, sizes.hidden)
        self.trunk = Linear((len(MEMORIES) + count - sizes.interests) * dim, sizes.hidden)
        self.shared = Linear(sizes.hidden, 2 * dim, 0.5)
        self.hidden = self.weights(count, dim, dim, spread=dim**-0.5)
        self.out = self.weights(count, dim, 2 * dim + 1, spread=0.2 * dim**-0.5)
        self.by_summary = self.weights(1, len(MEMORIES), mean=0.1)
        self.gains = self.weights(2, count, 1, mean=0.5)

    def forward(self, users: UserArrays, ads: Tensor, sentences: Tensor, dropout: float = 0.0) -> Experts:
        """`ads` and `sentences` have a row for each of `users.recent`."""
        known, ages = users.recent > 0, users.ages.int()
        weights, summaries, interests = self.sequence.forward(ads, known, ages)
        others = [
            self.cohort.forward(users.tokens, users.positions),
            self.coengagement.forward(users.surfaces),
        ]
        if self.semantic is not None:
            others.append(self.semantic.forward(weights, sentences))
        seen = dropped(torch.cat([summaries, torch.stack(others, 1), interests], 1), dropout)
        idleness = functional.embedding((ages[:, 0] + 1).clamp_(max=AGES - 1) * known[:, 0], self.by_idleness)
        trunk = functional.silu(self.trunk(seen[:, : -interests.shape[1]].flatten(1)) + idleness)
        common, hint = self.shared(dropped(trunk, dropout))[:, None].chunk(2, 2)
        common = common + self.by_summary @ seen[:, : len(MEMORIES)]

        signals = seen[:, len(MEMORIES) :].roll(interests.shape[1], 1)  # in the order of `Sizes.signals`
        hidden = functional.silu(torch.baddbmm(hint.transpose(0, 1), signals.transpose(0, 1), self.hidden))
        values, keys, biases = torch.bmm(hidden, self.out).transpose(0, 1).split(ads.shape[2], 2)
        value_gains, key_gains = self.gains
        values, biases = (values + common).addcmul(signals, value_gains), biases[..., 0]
        if self._gated:
            return Experts(values, keys.addcmul(signals, key_gains), biases)
        merged = biases.softmax(1)[:, None] @ (values + keys.addcmul(signals, key_gains))
        return Experts(merged, merged, biases[:, :1] * 0)
