"""The peer that a retrieval stage feeds: a network that reads each user and ad together.

It starts from the trained towers, so it knows all that they do. On top, each ad attends to the history,
and a wide network reads the result. Then everything is trained further, on the negatives that are hardest.
"""

import copy
import math

import numpy as np
import torch
from torch import Tensor, nn

from mirach_model.data.dataset import Dataset, user_arrays
from mirach_model.data.examples import TEST, TRAIN, VALIDATION
from mirach_model.data.features import backfill
from mirach_model.data.history import History
from mirach_model.evaluation.requests import Requests
from mirach_model.inputs.users import UserArrays
from mirach_model.towers.gate import flops_per_pair, relevance
from mirach_model.training.objective import Objective
from mirach_model.training.sampling import Sampler

_HARD_NEGATIVES, _BATCH = 7, 256
_RATES = 2e-3, 5e-4  # for its own weights and the towers'. They fall to 0 in an epoch, and halve for the next
_PARTS = 6  # vectors that the wide network reads


class Ranker(nn.Module):
    def __init__(self, towers: Objective, data: Dataset, times_the_flops: int, seed: int) -> None:
        super().__init__()
        torch.manual_seed(seed)
        self.towers = copy.deepcopy(towers, {id(data): data})
        self._data, sizes = data, towers.network.sizes
        self.by_place = nn.Parameter(-torch.arange(sizes.history) / 8)
        self.query = nn.Linear(sizes.dim, sizes.dim)
        wanted, inputs = times_the_flops * flops_per_pair(len(sizes.experts), sizes.dim), _PARTS * sizes.dim
        width = next(each for each in range(2, 1 << 14, 2) if 2 * each * (inputs + each // 2) >= wanted)
        self.flops_per_pair = 2 * width * (inputs + width // 2)
        self.wide = nn.Sequential(
            nn.Linear(inputs, width),
            nn.ReLU(),
            nn.Linear(width, width // 2),
            nn.ReLU(),
            nn.Linear(width // 2, 1),
        )
        nn.init.zeros_(self.wide[-1].weight)

    def fit(self, most_epochs: int) -> list[float]:
        """Trains until validation stops improving, and keeps the best. Gives each epoch's loss there."""
        training, validation = (
            torch.from_numpy(np.flatnonzero(self._data.examples.parts == part))
            for part in (TRAIN, VALIDATION)
        )
        own = [each for key, each in self.named_parameters() if not key.startswith("towers.")]
        groups = [{"params": own}, {"params": self.towers.parameters()}]
        optimiser = torch.optim.AdamW(groups, weight_decay=0.1, fused=True)
        sampler, losses = Sampler(self._data.exposures), list[float]()
        for _ in range(most_epochs):
            self.train()
            batches = training[torch.randperm(len(training))].split(_BATCH)
            for step, batch in enumerate(batches):
                for group, rate in zip(optimiser.param_groups, _RATES, strict=True):
                    group["lr"] = rate * (1 - step / len(batches)) / 2 ** len(losses)
                self._loss(batch, sampler, 256, _HARD_NEGATIVES).backward()
                optimiser.step()
                optimiser.zero_grad()
            self.eval()
            with torch.no_grad(), torch.random.fork_rng([]):
                torch.manual_seed(0)
                losses.append(float(self._loss(validation, sampler, 2048, 64)))
            if losses[-1] > min(losses):
                break
            best = copy.deepcopy(self.state_dict())
        self.load_state_dict(best)
        return losses

    @torch.no_grad()
    def ranks(self, history: History, part: int = TEST) -> np.ndarray:
        """Of each held-out click among all unseen ads, in float, with the towers' delivery context."""
        data, requests = self._data, Requests(history, part, 1 << 20)
        job = backfill(
            data.user_inputs.configs, history.events, history.profiles, history.recipe, requests.rows
        )
        users, ids = user_arrays(data.user_inputs, job), data.catalogue.keys
        experts, vectors, biases = self.towers.encode(users, torch.arange(len(data.catalogue)))
        calibration, ranks = self.towers.network.calibration, []
        for at, ad in enumerate(requests.ads):
            own, user = experts.take(torch.tensor([at])), users.take(torch.tensor([at]))
            scores = relevance(own, vectors, biases) + self._extra(own.values, user, vectors, vectors[None])
            contexts = torch.from_numpy(history.delivery.at(ids, requests.times_us[at : at + 1])).float()
            scores = calibration(scores[0, 1:], calibration.inputs(contexts)).numpy()
            scores[ids.searchsorted(requests.excluded[at])] = -np.inf
            ranks.append(1 + np.sum(scores > scores[ids.searchsorted(ad)]))
        return np.array(ranks)

    def _loss(self, examples: Tensor, sampler: Sampler, negatives: int, hard: int) -> Tensor:
        """Softmax, in which the wide network's share of the denominator is sampled by the towers' scores."""
        users, targets = self._data.users.take(examples), self._data.targets[examples]
        others, corrections = sampler.negatives(negatives)
        experts, vectors, biases = self.towers.encode(users, torch.arange(len(self._data.catalogue)))
        rivals = relevance(experts, vectors[others], biases[others] + corrections)
        rivals = rivals.masked_fill(self.towers.ruled_out(users, targets, others), -1e4)
        asked = torch.cat([targets[:, None], others[rivals.detach().softmax(1).multinomial(hard, True)]], 1)
        extra = self._extra(experts.values, users, vectors, nn.functional.embedding(asked, vectors))
        own = relevance(experts, vectors[targets, None], biases[targets, None])[:, 0] + extra[:, 0]
        total = rivals.logsumexp(1) + extra[:, 1:].logsumexp(1) - math.log(hard)
        return (torch.logaddexp(total, own) - own).mean()

    def _extra(self, values: Tensor, users: UserArrays, vectors: Tensor, ads: Tensor) -> Tensor:
        """[users, ads], for `ads` of [users, ads, dim]."""
        history, known = nn.functional.embedding(users.recent, vectors), (users.recent > 0)[:, None]
        attention = (
            ((ads + self.query(ads)) @ history.mT + self.by_place).masked_fill(~known, -1e4).softmax(2)
        )
        attended, user, last = attention * known @ history, values.mean(1, keepdim=True), history[:, :1]
        parts = [ads, attended, user.expand_as(ads), 4 * ads * attended, 4 * ads * last, ads * user]
        return self.wide(torch.cat(parts, 2))[..., 0]
