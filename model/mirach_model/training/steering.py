"""Learns how delivery moves an ad's vector, where it tells with whom the ad does well.

There are many weights and few held-out clicks. A context can all but name its ad, too. So a third of the ads
are kept to judge by, and the weights stay at zero unless they plainly help those.
"""

import torch
from torch import Tensor
from torch.nn import functional

from mirach_model.data.dataset import Dataset
from mirach_model.towers.gate import Experts, relevance
from mirach_model.training.objective import Objective
from mirach_model.training.pairs import Pairs

_PAIRS_A_STEP, _STEPS_A_ROUND, _ROUNDS = 2048, 16, 40
_FEWEST_JUDGED = 8
_RATE = 0.1  # shared among a vector's dimensions


class Steering:
    def __init__(self, objective: Objective, data: Dataset, pairs: Pairs, inputs: Tensor) -> None:
        """`inputs` and the pairs' labels and weights have a column for each view of the context."""
        self._objective, self._users, self._pairs, self._inputs = objective, data.users, pairs, inputs
        self._head = objective.network.calibration

    def fit(self, generator: torch.Generator) -> bool:
        """Whether it helped."""
        ads, weights = self._pairs.ads, self._head.steering
        is_judged = torch.randperm(int(ads.max()) + 1, generator=generator)[ads] % 3 == 0
        fitted, judged = (~is_judged).nonzero()[:, 0], is_judged.nonzero()[:, 0]
        if not len(fitted) or len(ads[judged].unique()) < _FEWEST_JUDGED:
            return False
        optimiser = torch.optim.Adam([weights], _RATE / weights.shape[1])
        before, best, best_gain, misses = self._judge(judged), weights.detach().clone(), 0.0, 0
        is_plain = False
        for _ in range(_ROUNDS):
            for batch in fitted[
                torch.randint(len(fitted), (_STEPS_A_ROUND, _PAIRS_A_STEP), generator=generator)
            ]:
                optimiser.zero_grad()
                self._losses(batch).mean().backward(inputs=[weights])
                optimiser.step()
            gains = before - self._judge(judged)
            if gains.sum() > best_gain:
                best, best_gain, misses = weights.detach().clone(), float(gains.sum()), 0
                is_plain |= best_gain > 2 * float(gains.std()) * len(gains) ** 0.5  # standard errors
            elif (misses := misses + 1) == 2:
                break
        with torch.no_grad():
            weights.copy_(best if is_plain else torch.zeros_like(best))
        return is_plain

    @torch.no_grad()
    def scores(self) -> Tensor:
        return torch.cat([self._scores(at) for at in torch.arange(len(self._inputs)).split(_PAIRS_A_STEP)])

    @torch.no_grad()
    def _judge(self, chosen: Tensor) -> Tensor:
        """The loss of each ad."""
        losses = torch.cat([self._losses(at) for at in chosen.split(_PAIRS_A_STEP)])
        return self._pairs.ads[chosen].unique(return_inverse=True)[1].bincount(losses.double())

    def _losses(self, at: Tensor) -> Tensor:
        logits, pairs = self._head(self._scores(at), self._inputs[at]), self._pairs
        return functional.binary_cross_entropy_with_logits(
            logits, pairs.labels[at], pairs.weights[at], reduction="none"
        ).sum(1)

    def _scores(self, at: Tensor) -> Tensor:
        examples, places = self._pairs.examples[at].unique(return_inverse=True)
        device = self._objective.offset.device
        with torch.no_grad():
            experts, vectors, biases = self._objective.encode(
                self._users.take(examples, device), self._pairs.ads[at].to(device)
            )
        moved = vectors.cpu()[:, None] + self._head.shifts(self._inputs[at])
        return relevance(Experts(*(each.cpu()[places] for each in experts)), moved, biases.cpu()[:, None])
