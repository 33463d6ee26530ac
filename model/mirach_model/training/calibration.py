"""Makes sigmoid(relevance) a probability, and learns what delivery adds.

It uses examples that the towers did not. Every ad here has the context that it had just before the example,
which a batch of shared negatives could not give.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mirach_model.data.dataset import Dataset
from mirach_model.data.examples import VALIDATION
from mirach_model.towers.ads import Calibration, compressed
from mirach_model.towers.gate import relevance
from mirach_model.training.objective import Objective
from mirach_model.training.sampling import Sampler

_PAIRS = 120_000
_MANY_CLICKS = 200
_CANDIDATES, _RIVALS = 4096, 32  # scored and kept for each click, where there are no impressions
_CAUTION = 2.0  # the precision of a prior at zero, on each weight that reads the context


class _Pairs(NamedTuple):
    examples: Tensor
    ads: Tensor
    scores: Tensor
    labels: Tensor
    weights: Tensor


def calibrate(objective: Objective, data: Dataset, seed: int) -> None:
    generator = torch.Generator().manual_seed(seed)
    pairs = _pairs(objective, data, generator)
    if not data.has_impressions and pairs.labels.sum() >= _MANY_CLICKS:
        # One line cannot fit both the best ads and the hopeless ones, and only the best are served.
        is_likely = pairs.scores >= pairs.scores[pairs.labels > 0].quantile(0.4)
        pairs = _Pairs(*(each[is_likely] for each in pairs))
    ads, rows = data.catalogue.keys[pairs.ads.numpy() - 1], data.examples.rows[pairs.examples.numpy()]
    contexts = torch.from_numpy(data.delivery.at(ads, data.events.times_us[rows])).float()
    head = objective.network.cpu().calibration
    levels = compressed(contexts)
    head.lows[:], head.highs[:] = levels.nan_to_num(100).amin(0), levels.nan_to_num(-100).amax(0)
    head.means[:] = levels.nanmean(0).nan_to_num()
    # A team may send every number, some, or none, so each example is fitted in those three ways.
    is_sent = torch.rand(len(data.targets), contexts.shape[1], generator=generator)[pairs.examples] < 0.5
    views = [contexts, contexts.where(is_sent, torch.nan), contexts * torch.nan]
    shares = torch.tensor([0.5, 0.2, 0.3]).repeat_interleave(len(contexts))
    inputs = torch.cat([head.inputs(view) for view in views])
    _fit(head, inputs, pairs.scores.repeat(3), pairs.labels.repeat(3), pairs.weights.repeat(3) * shares)


@torch.no_grad()
def _pairs(objective: Objective, data: Dataset, generator: torch.Generator) -> _Pairs:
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
    for examples in torch.from_numpy(np.concatenate(kept)).split(32 if count else 1024):
        users, targets, size = data.users.take(examples, device), data.targets[examples], len(examples)
        others = sampler.negatives(_CANDIDATES if count else 0, generator)
        experts, vectors, biases = objective.encode(users, torch.cat([targets, others.rows]).to(device))
        own = relevance(experts, vectors[:size, None], biases[:size, None])[:, 0].cpu()
        parts.append(_Pairs(examples, targets, own, clicked[examples].float(), weights[examples]))

        # A few ads hold most of a user's probability, so rivals are kept mostly by their scores.
        scores = relevance(experts, vectors[size:], biases[size:]).cpu()
        shares = 0.75 * (scores + others.corrections).softmax(1) + 0.25 * others.corrections.softmax(0)
        chances = (count * shares).clamp(max=1)
        is_rival = ~objective.ruled_out(users, targets.to(device), others.rows.to(device)).cpu()
        is_rival &= torch.rand(chances.shape, generator=generator) < chances
        at, rivals = is_rival.nonzero().T
        stands_for = others.corrections.exp()[rivals] / chances[is_rival] * weights[examples[at]]
        parts.append(
            _Pairs(examples[at], others.rows[rivals], scores[is_rival], torch.zeros(len(at)), stands_for)
        )
    return _Pairs(*map(torch.cat, zip(*parts, strict=True)))


def _fit(head: Calibration, inputs: Tensor, scores: Tensor, labels: Tensor, weights: Tensor) -> None:
    clicks, centre = (labels * weights).sum(), (scores * labels * weights).sum() / (labels * weights).sum()
    scores = scores - centre
    with torch.no_grad():
        head.direct.bias[:] = (clicks / (weights * scores.exp()).sum()).log()
    cautious = (head.log_scale, head.direct.weight, head.hidden.weight, head.out.weight)
    optimiser = torch.optim.LBFGS(head.parameters(), max_iter=40, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        misfit = functional.binary_cross_entropy_with_logits(
            head(scores, inputs), labels, weights, reduction="sum"
        )
        total = (misfit + _CAUTION / 2 * sum(each.square().sum() for each in cautious)) / clicks
        total.backward()
        return total.detach()

    optimiser.step(loss)
    with torch.no_grad():
        head.direct.bias -= head.log_scale.exp() * centre
