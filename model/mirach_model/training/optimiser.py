"""Adam, with the care that tables of ids need."""

import torch
from torch import Tensor

from mirach_model.settings import Settings
from mirach_model.training.objective import Objective
from mirach_model.training.processes import Team

_WARM_UP_STEPS = 20
_ID_CAUTION = 0.05
_MANY_IDS = 1 << 16  # from here, updating them all costs a CPU more than the rest of a step


class Optimiser:
    def __init__(self, objective: Objective, settings: Settings, team: Team) -> None:
        ids, small, others = list[Tensor](), list[Tensor](), list[Tensor]()
        for key, each in objective.named_parameters():
            is_small = each.ndim < 2 or ".by_" in key or key.endswith("gains")
            (ids if key.endswith(".ids") else small if is_small else others).append(each)
        self._rate, network = settings.learning_rate, objective.network
        # Adam would move a rare id as far on one click as a common one on many. A large epsilon damps it.
        cautious = {"params": ids, "eps": _ID_CAUTION / settings.batch}
        groups = [{"params": small, "weight_decay": 0.0}, {"params": others}]
        self._parts: list[torch.optim.Optimizer] = []
        if network.sizes.ids > _MANY_IDS and team == Team(torch.device("cpu")):
            network.ads.is_sparse = network.users.coengagement.is_sparse = True
            # Momentum would hold most of a rare id's step back until it came up again.
            self._parts.append(torch.optim.SparseAdam([cautious], betas=(0.0, 0.99)))
        else:
            groups.append(cautious)
        self._parts.append(
            torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=settings.weight_decay, fused=True)
        )

    def step(self, number: int) -> None:
        for part in self._parts:
            for group in part.param_groups:
                group["lr"] = self._rate * min(number / _WARM_UP_STEPS, 1)
            part.step()
            part.zero_grad()

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{at}.{place}.{key}": torch.as_tensor(value)
            for at, part in enumerate(self._parts)
            for place, state in part.state_dict()["state"].items()
            for key, value in state.items()
        }

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        whole = [part.state_dict() for part in self._parts]
        for name, value in saved.items():
            at, place, key = name.split(".")
            state = whole[int(at)]["state"].setdefault(int(place), {})
            state[key] = value if value.is_floating_point() else int(value)
        for part, each in zip(self._parts, whole, strict=True):
            part.load_state_dict(each)
