"""Users beside ads, with labels, from the examples that the towers did not train on."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mirach_model.data.dataset import Dataset
from mirach_model.data.examples import VALIDATION
from mirach_model.data.taken import taken_before
from mirach_model.towers.gate import relevance
from mirach_model.training.objective import Objective
from mirach_model.training.sampling import Sampler

_PAIRS = 120_000
_CANDIDATES, _RIVALS = 4096, 32  # scored and kept for each click, where there are no impressions


class Pairs(NamedTuple):
    examples: Tensor
    ads: Tensor
    scores: Tensor
    labels: Tensor
    weights: Tensor


@torch.no_grad()
def held_out_pairs(objective: Objective, data: Dataset, generator: torch.Generator) -> Pairs:
    """Impressions with their labels; or else each click, with a weighted sample of its rivals."""
    is_held = data.examples.parts == VALIDATION
    count, device = 0 if data.has_impressions else _RIVALS, objective.offset.device
    kept, scale = [], np.ones(len(is_held), np.float32)
    for chosen in (is_held & data.examples.clicked, is_held & ~data.examples.clicked):
        step = int(chosen.sum()) * (count + 1) // _PAIRS + 1
        kept.append(np.flatnonzero(chosen)[::step])
        scale[kept[-1]] = chosen.sum() / max(len(kept[-1]), 1)
    clicked, weights = (
        torch.from_numpy(data.examples.clicked),
        torch.from_numpy(data.examples.weights * scale),
    )
    # Ads that training never saw are rivals too, or a click on one would seem to have had no competition.
    sampler, parts = Sampler(np.append(0, data.exposures[1:] + 1)), []
    taken = {}  # the towers' histories are too short to tell it all
    if count and not data.recipe.repeats:
        taken = dict(
            zip(kept[0].tolist(), taken_before(data.events, data.examples.rows[kept[0]]), strict=True)
        )
    for examples in torch.from_numpy(np.concatenate(kept)).split(32 if count else 1024):
        users, targets, size = data.users.take(examples, device), data.targets[examples], len(examples)
        others = sampler.negatives(_CANDIDATES if count else 0, generator)
        experts, vectors, biases = objective.encode(users, torch.cat([targets, others.rows]).to(device))
        own = relevance(experts, vectors[:size, None], biases[:size, None])[:, 0].cpu()
        parts.append(Pairs(examples, targets, own, clicked[examples].float(), weights[examples]))

        # A few ads hold most of a user's probability, so rivals are kept mostly by their scores.
        scores = relevance(experts, vectors[size:], biases[size:]).cpu()
        shares = 0.75 * (scores + others.corrections).softmax(1) + 0.25 * others.corrections.softmax(0)
        chances = (count * shares).clamp(max=1)
        is_rival = targets[:, None] != others.rows
        for place, example in enumerate(examples.tolist() if taken else ()):
            is_rival[place, np.isin(data.catalogue.keys[others.rows.numpy() - 1], taken[example])] = False
        is_rival &= torch.rand(chances.shape, generator=generator) < chances
        at, rivals = is_rival.nonzero().T
        stands_for = others.corrections.exp()[rivals] / chances[is_rival] * weights[examples[at]]
        parts.append(
            Pairs(examples[at], others.rows[rivals], scores[is_rival], torch.zeros(len(at)), stands_for)
        )
    return Pairs(*map(torch.cat, zip(*parts, strict=True)))
