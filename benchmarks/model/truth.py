"""A click-only model's p beside the true chances, which a synthetic log knows even for ads never clicked."""

import numpy as np
import torch

from mirach.demo.audience import Audience
from mirach_model.data.dataset import Dataset
from mirach_model.towers.gate import relevance
from mirach_model.training.objective import Objective

BANDS = {"top 10": 10, "to 100": 100, "to 1,000": 1000, "the rest": 1 << 62}
_REQUESTS = 300


@torch.no_grad()
def next_click_chances(towers: Objective, data: Dataset, log: Audience) -> np.ndarray:
    """[2, bands]: predicted and true clicks, by each ad's rank for the user, over the newest examples."""
    examples, ids, head = (
        torch.arange(len(data.targets))[-_REQUESTS:],
        data.catalogue.keys,
        towers.network.calibration,
    )
    rows, totals = data.examples.rows[examples], np.zeros((2, len(ids)))
    experts, vectors, biases = towers.encode(data.users.take(examples), torch.arange(len(ids)) + 1)
    inputs = head.inputs(torch.from_numpy(data.delivery.at(ids, data.events.times_us[rows[:1]])).float())
    scale, shifts = head.log_scale.exp(), head(torch.zeros(len(ids)), inputs)
    for at, owner in enumerate(data.events.owners[rows]):
        scores = relevance(experts.take(torch.tensor([at])), vectors, biases)[0]
        chances, order = (scale * scores + shifts).sigmoid().sort(descending=True)
        totals += [chances.numpy(), log.next_click(int(data.events.users[owner]))[ids[order]]]
    return np.column_stack([band.sum(1) for band in np.split(totals, list(BANDS.values())[:-1], axis=1)])
