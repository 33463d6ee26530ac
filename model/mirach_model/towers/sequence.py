"""The tower over a user's recent ads. It sorts them into interests, and each interest is an expert."""

import torch
from torch import Tensor
from torch.nn import functional

from mirach_model.inputs.users import AGES
from mirach_model.towers.layers import Layer
from mirach_model.towers.sizes import Sizes

MEMORIES = (100.0, 12.0, 3.0, 0.7)  # at first, each summary forgets over this many engagements
_SHARPNESS = 8.0


class SequenceTower(Layer):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self._interests, self._dim = sizes.interests, sizes.dim
        forgetting = (-torch.arange(sizes.history)[:, None] / torch.tensor(MEMORIES)).clamp(min=-12)
        self.by_place = self.weights(sizes.history, len(MEMORIES), mean=forgetting / 4)
        self.by_age = self.weights(AGES, len(MEMORIES))
        self.reach = self.weights(1, mean=0.4)  # the cosine at which two ads are one interest
        self.by_share = self.weights(sizes.dim, spread=0.1)

    def forward(self, ads: Tensor, known: Tensor, ages: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`ads` is [users, history, dim], as `standardised` gives them.

        Gives each ad's weight in each summary [users, summaries, history], the summaries, and the interests.
        """
        weights = (4 * (self.by_place + functional.embedding(ages, self.by_age))).exp().mT * known[:, None]
        weights = weights / (weights.sum(2, keepdim=True) + 1e-4)
        lasting = weights[:, :1]
        seeds = ads.gather(1, self._seeds(ads, lasting).expand(-1, -1, self._dim))
        pull = ((seeds @ ads.mT / self._dim - self.reach) * _SHARPNESS).exp()
        members = lasting * pull / (pull.sum(1, keepdim=True) + 1)
        shares = members.sum(2, keepdim=True) + 0.02
        pooled = torch.cat([weights, members / shares], 1) @ ads
        summaries, interests = pooled.split([len(MEMORIES), self._interests], 1)
        return weights, summaries, interests + shares.log() * self.by_share

    @torch.no_grad()
    def _seeds(self, ads: Tensor, left: Tensor) -> Tensor:
        """[users, interests, 1]: in turn, the ad with the most weight near it that no earlier seed took."""
        near = (ads @ ads.mT).div_(self._dim).sub_(self.reach).mul_(_SHARPNESS).sigmoid_()
        seeds = [(left @ near).mul_(left).argmax(2, keepdim=True)]
        while len(seeds) < self._interests:
            left = left - left * near.gather(1, seeds[-1].expand_as(left))
            seeds.append((left @ near).mul_(left).argmax(2, keepdim=True))
        return torch.cat(seeds, 1)


def standardised(content: Tensor) -> Tensor:
    return functional.layer_norm(content, content.shape[-1:])
