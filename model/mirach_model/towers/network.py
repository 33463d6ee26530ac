import torch

from mirach_model.towers.ads import AdTower, Calibration
from mirach_model.towers.layers import Layer
from mirach_model.towers.sizes import Sizes
from mirach_model.towers.users import UserTowers


class Network(Layer):
    """With a seed it is ready to train; without, its weights are to be loaded."""

    def __init__(self, sizes: Sizes, seed: int | None = None) -> None:
        super().__init__()
        self.sizes = sizes
        self.ads, self.users, self.calibration = (
            AdTower(sizes),
            UserTowers(sizes),
            Calibration(sizes.contexts, sizes.dim),
        )
        if seed is not None:
            self.initialise(torch.Generator().manual_seed(seed))
