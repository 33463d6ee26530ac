"""What training minimises.

ranking   sampled softmax of each click against other ads
clicks    log loss on impressions, and on a ranker's scores where the log has them
level     without impressions, keeps one user's scores on the same level as another's
balance   keeps the gate from leaving an expert unused
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mirach_model.data.dataset import Dataset
from mirach_model.data.examples import TRAIN, VALIDATION
from mirach_model.inputs.ads import AdArrays
from mirach_model.inputs.scales import NOWHERE
from mirach_model.inputs.users import UserArrays
from mirach_model.settings import Settings
from mirach_model.towers.gate import Experts, gates, relevance
from mirach_model.towers.network import Network
from mirach_model.towers.sequence import standardised
from mirach_model.training.sampling import Negatives

_LEVEL = 0.05
_STRANGERS = 0.04  # the share of examples that lose their history, and likewise their profile
_NEVER = -1e4


class Encoded(NamedTuple):
    experts: Experts
    vectors: Tensor  # of the ads that were asked for
    biases: Tensor


class Objective(nn.Module):
    def __init__(self, network: Network, data: Dataset, settings: Settings, device: torch.device) -> None:
        super().__init__()
        self.network, self._data, self._settings, self._device = network, data, settings, device
        self._ads, examples = AdArrays(*(each.to(device) for each in data.ads)), data.examples
        self._targets, self._clicked, self._weights, self._teacher = (
            torch.as_tensor(each, device=device)
            for each in (data.targets, examples.clicked, examples.weights, data.events.teacher[examples.rows])
        )
        self._click_shares = [
            float(examples.clicked[examples.parts == part].mean()) for part in (VALIDATION, TRAIN)
        ]
        rate = examples.clicked.sum() / (examples.weights.sum() + 1)
        self.offset = nn.Parameter(torch.tensor(math.log(rate / (1 - rate)) if data.has_impressions else 0.0))
        # An ad that was shown more got more clicks. Without that part, its score is a click rate.
        priors = np.log(data.exposures + 1) * data.has_impressions
        self._priors = torch.tensor(priors, dtype=torch.float32, device=device)
        self.to(device)

    def forward(self, examples: Tensor, negatives: Negatives) -> Tensor:
        """The loss for each click, over these examples."""
        users, examples = self._data.users.take(examples, self._device), examples.to(self._device)
        targets, count = self._targets[examples], len(examples)
        others, corrections = (each.to(self._device) for each in negatives)
        experts, vectors, biases = self.encode(users, torch.cat([targets, others]))
        own = relevance(experts, vectors[:count, None], biases[:count, None])[:, 0]
        loss, credits = self._clicks_loss(examples, own + self.offset)

        clicks = credits.nonzero()[:, 0]
        rivals = relevance(
            experts.take(clicks), vectors[count:], biases[count:] + self._priors[others] + corrections
        ).masked_fill(self.ruled_out(users, targets, others)[clicks], _NEVER)
        chosen = (own + self._priors[targets]).index_select(0, clicks)
        totals = torch.logaddexp(rivals.logsumexp(1), chosen)
        loss = loss + (totals - chosen) @ credits[clicks]
        if self.training and len(clicks):
            if not self._data.has_impressions:
                loss = loss + _LEVEL * (totals - totals.mean()).square().sum()
            use = gates(experts, vectors[:count, None]).index_select(0, clicks).mean((0, 2))
            loss = loss + self._settings.balance * len(clicks) * -(use * len(use) + 1e-6).log().mean()
        return loss / (count * self._click_shares[self.training])

    def encode(self, users: UserArrays, asked: Tensor) -> Encoded:
        """Each distinct ad goes through its tower once, whether it is in a history or asked for."""
        if self.training:
            users = _obscured(users, self._settings.dropout)
        rows, places = torch.cat([asked, users.recent.flatten()]).unique(return_inverse=True)
        ads = self._ads.take(rows)
        if self.training:
            ads = ads._replace(ids=ads.ids * _kept(ads.ids, self._settings.id_dropout))
        content, recent = self.network.ads.content(ads), places[len(asked) :].view_as(users.recent)
        experts = self.network.users(
            users,
            functional.embedding(recent, standardised(content)),
            functional.embedding(recent, ads.sentences),
            self._settings.dropout * self.training,
        )
        return Encoded(experts, *self.network.ads.head(content.index_select(0, places[: len(asked)])))

    def ruled_out(self, users: UserArrays, targets: Tensor, others: Tensor) -> Tensor:
        """[users, others]: the clicked ad itself and, where clicks never repeat, the user's history."""
        mask = targets[:, None] == others
        if not self._data.recipe.repeats:
            ids = self._ads.ids[others]
            places = torch.full((len(self.network.ads.ids),), len(others), device=self._device)
            places[ids[ids > 0]] = (ids > 0).nonzero()[:, 0]
            mask = functional.pad(mask, (0, 1)).scatter_(1, places[users.surfaces.flatten(1)], True)[:, :-1]
        return mask

    def _clicks_loss(self, examples: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Also how many clicks each example is worth. To a ranker, an impression is worth part of one."""
        clicked, teacher = self._clicked[examples].float(), self._teacher[examples]
        trust = ~teacher.isnan() * self._settings.distillation
        if self._data.has_impressions:
            labels, weights = clicked.lerp(teacher.nan_to_num(), trust), self._weights[examples]
            clicked = labels * weights
        else:
            labels, weights = teacher.nan_to_num(), trust
        return functional.binary_cross_entropy_with_logits(logits, labels, weights, reduction="sum"), clicked


def _obscured(users: UserArrays, share: float) -> UserArrays:
    """Parts of what is known go missing, so that the model learns what to do for strangers."""
    has_history, has_profile = (_kept(users.recent[:, :1], _STRANGERS) for _ in range(2))
    return UserArrays(
        users.recent * has_history,
        users.ages,
        users.surfaces * (has_history[..., None] & _kept(users.surfaces, share)),
        users.tokens * (has_profile & _kept(users.tokens, share)),
        users.positions.where(has_profile & _kept(users.positions, share), NOWHERE),
    )


def _kept(like: Tensor, share: float) -> Tensor:
    return torch.rand(like.shape, device=like.device) >= share
