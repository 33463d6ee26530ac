"""The ad tower. Content and id make the vector, and delivery moves it and the bias."""

import torch
from torch import Tensor
from torch.nn import functional

from mirach_model.inputs.ads import AdArrays
from mirach_model.towers.layers import Curves, Layer, Linear
from mirach_model.towers.sizes import Sizes

_SPREAD = 0.05


class AdTower(Layer):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.ids = self.weights(sizes.ids, sizes.dim, spread=_SPREAD / 2)
        self.tokens = self.weights(sizes.ad_tokens, sizes.dim, spread=_SPREAD)
        self.numbers = Curves(sizes.ad_numbers, sizes.dim, _SPREAD / 2)
        self.dense = self.weights(sizes.ad_vectors + sizes.sentences, sizes.dim, spread=_SPREAD)
        self.head = AdHead(sizes.dim)

    def content(self, ads: AdArrays) -> Tensor:
        """[ads, dim]. An ad whose id has no row is its content alone."""
        total = functional.embedding(ads.ids, self.ids, sparse=self.is_sparse) * (ads.ids > 0)[:, None]
        if len(ads.tokens):
            total = total + functional.embedding_bag(
                ads.tokens, self.tokens, ads.bounds[:-1], mode="sum", per_sample_weights=ads.weights
            )
        if ads.positions.shape[1]:
            total = total + self.numbers(ads.positions.to(self.dense.dtype)).float()
        if len(self.dense):
            total = (
                total + (torch.cat([ads.vectors, ads.sentences], 1).to(self.dense.dtype) @ self.dense).float()
            )
        return total


class AdHead(Layer):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.hidden, self.out = Linear(dim, 2 * dim, 2.0), Linear(2 * dim, dim + 1, 0.1)

    def forward(self, content: Tensor) -> tuple[Tensor, Tensor]:
        out = self.out(functional.silu(self.hidden(content)))
        return content + out[:, 1:], 4 * out[:, 0]


class Calibration(Layer):
    """Turns relevance into the logit of a click: a scale, an offset, and what delivery adds to it."""

    def __init__(self, contexts: int, dim: int) -> None:
        super().__init__()
        self.log_scale = self.weights(1)
        self.direct, self.hidden = Linear(2 * contexts, 1, 0.0), Linear(2 * contexts, 8)
        self.out = Linear(8, 1, 0.1)
        self.steering = self.weights(contexts, dim)
        for name, start in (("lows", -100.0), ("highs", 100.0), ("means", 0.0), ("spreads", 1.0)):
            self.register_buffer(name, torch.full((contexts,), start))

    def inputs(self, contexts: Tensor) -> Tensor:
        """Values are held to the range seen in training, so that a wild count cannot lift an ad far."""
        levels = (compressed(contexts).clamp(self.lows, self.highs) - self.means) / self.spreads
        return torch.cat([levels.nan_to_num(), (~levels.isnan()).to(levels.dtype)], 1)

    def shifts(self, inputs: Tensor) -> Tensor:
        """What delivery adds to each ad's vector."""
        return inputs[..., : len(self.steering)] @ self.steering

    def forward(self, relevance: Tensor, inputs: Tensor) -> Tensor:
        shift = self.direct(inputs) + self.out(self.hidden(inputs).tanh())
        return self.log_scale.exp() * relevance + shift[..., 0]


def compressed(numbers: Tensor) -> Tensor:
    return numbers.sign() * numbers.abs().log1p()
