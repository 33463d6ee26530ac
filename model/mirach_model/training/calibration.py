"""Makes sigmoid(relevance) a probability, and learns what delivery adds.

It uses examples that the towers did not. Every ad here has the context that it had just before the example,
which a batch of shared negatives could not give.
"""

import torch
from torch import Tensor
from torch.nn import functional

from mirach_model.data.dataset import Dataset
from mirach_model.data.delivery import LoggedDelivery
from mirach_model.towers.ads import Calibration, compressed
from mirach_model.training.objective import Objective
from mirach_model.training.pairs import Pairs, held_out_pairs
from mirach_model.training.steering import Steering

_MANY_CLICKS, _SERVED = 200, 100
_CAUTION = 2.0  # the precision of a prior at zero, on each weight that reads the context
_VIEWS = torch.tensor([0.5, 0.2, 0.3])  # a team may send every number, some, or none: the weight of each


def calibrate(objective: Objective, data: Dataset, seed: int) -> None:
    generator = torch.Generator().manual_seed(seed)
    pairs = held_out_pairs(objective, data, generator)
    ads, rows = data.catalogue.keys[pairs.ads.numpy() - 1], data.examples.rows[pairs.examples.numpy()]
    contexts = torch.from_numpy(data.delivery.at(ads, data.events.times_us[rows])).float()
    head = objective.network.calibration.cpu()
    _measure(head, contexts)
    is_sent = torch.rand(len(data.targets), contexts.shape[1], generator=generator)[pairs.examples] < 0.5
    views = [contexts, contexts.where(is_sent, torch.nan), contexts * torch.nan]
    inputs = torch.stack([head.inputs(view) for view in views], 1)
    scores, labels = (each[:, None].expand(-1, len(views)) for each in (pairs.scores, pairs.labels))
    pairs = pairs._replace(scores=scores, labels=labels, weights=pairs.weights[:, None] * _VIEWS)
    _fit(head, inputs, pairs)
    # Counted totals say how well an ad does, and not with whom.
    if isinstance(data.delivery, LoggedDelivery):
        steering = Steering(objective, data, pairs, inputs)
        if steering.fit(generator):
            pairs = pairs._replace(scores=steering.scores())
            _fit(head, inputs, pairs)
    if not data.has_impressions:
        _level(head, inputs, pairs)
    objective.network.cpu()


def _measure(head: Calibration, contexts: Tensor) -> None:
    levels = compressed(contexts)
    head.lows[:], head.highs[:] = levels.nan_to_num(100).amin(0), levels.nan_to_num(-100).amax(0)
    head.means[:] = levels.nanmean(0).nan_to_num()
    # A click rate varies by hundredths, and the prior would keep its weight from ever making up for that.
    spreads = (levels - head.means).square().nanmean(0).sqrt()
    is_rate = (contexts.nan_to_num().frac() != 0).any(0) & (spreads > 1e-4 * (head.means.abs() + 0.01))
    head.spreads[:] = spreads.clamp(max=1).where(is_rate, 1)


def _fit(head: Calibration, inputs: Tensor, pairs: Pairs) -> None:
    clicked = pairs.labels * pairs.weights
    clicks, centre = clicked.sum(), (pairs.scores * clicked).sum() / clicked.sum()
    scores = pairs.scores - centre
    with torch.no_grad():
        head.direct.bias[:] = (clicks / (pairs.weights * scores.exp()).sum()).log()
    cautious = (head.log_scale, head.direct.weight, head.hidden.weight, head.out.weight)
    fitted = [each for each in head.parameters() if each is not head.steering]
    optimiser = torch.optim.LBFGS(fitted, max_iter=40, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        misfit = functional.binary_cross_entropy_with_logits(
            head(scores, inputs), pairs.labels, pairs.weights, reduction="sum"
        )
        total = (misfit + _CAUTION / 2 * sum(each.square().sum() for each in cautious)) / clicks
        total.backward()
        return total.detach()

    optimiser.step(loss)
    with torch.no_grad():
        head.direct.bias -= head.log_scale.exp() * centre


@torch.no_grad()
def _level(head: Calibration, inputs: Tensor, pairs: Pairs) -> None:
    """One line through all the ads misses the best a little, and they are served. This shifts it to them.

    A shift leaves the odds of good ads against poor ones alone, which a fit on the best would flatten.
    """
    logits, order = head(pairs.scores, inputs).sort(0, descending=True)
    weights, labels = (pairs.weights / _VIEWS).gather(0, order), pairs.labels.gather(0, order)
    weights = weights * (weights.cumsum(0) <= _SERVED * (weights * labels).sum(0))
    if (labels * (weights > 0)).sum(0).min() >= _MANY_CLICKS:
        with_all, _, with_none = ((weights * labels).sum(0) / (weights * logits.sigmoid()).sum(0)).log()
        head.direct.bias += with_none
        head.direct.weight[0, len(head.means) :] += (with_all - with_none) / len(head.means)
