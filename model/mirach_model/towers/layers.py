"""Weights that are left unset until `initialise`, so that loading a bundle draws no random numbers."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mirach_model.inputs.scales import KNOTS


class Layer(nn.Module):
    is_sparse = False  # whether the gradient of its `ids` holds only the rows that were read

    def __init__(self) -> None:
        super().__init__()
        self._starts: list[tuple[nn.Parameter, Tensor | float, float]] = []

    def weights(self, *shape: int, mean: Tensor | float = 0.0, spread: float = 0.0) -> nn.Parameter:
        made = nn.Parameter(torch.empty(shape))
        self._starts.append((made, mean, spread))
        return made

    @torch.no_grad()
    def initialise(self, generator: torch.Generator) -> None:
        for layer in self.modules():
            for weights, mean, spread in layer._starts:
                weights.copy_(torch.randn(weights.shape, generator=generator) * spread + mean)


class Linear(Layer):
    def __init__(self, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = self.weights(outputs, inputs, spread=gain / max(inputs, 1) ** 0.5)
        self.bias = self.weights(outputs)

    def __call__(self, inputs: Tensor) -> Tensor:  # a module's hooks cost as much as a small product
        return functional.linear(inputs, self.weight, self.bias)


class Curves(Layer):
    """The sum of a piecewise linear curve for each number."""

    def __init__(self, numbers: int, outputs: int, spread: float) -> None:
        super().__init__()
        self.knots = self.weights(numbers * KNOTS, outputs, spread=spread / max(numbers, 1) ** 0.5)
        self.register_buffer("steps", torch.arange(KNOTS, dtype=torch.float32), persistent=False)

    def __call__(self, positions: Tensor) -> Tensor:
        nearness = (1 - (positions[..., None] - self.steps).abs()).relu_()
        return nearness.flatten(1) @ self.knots


def dropped(inputs: Tensor, share: float) -> Tensor:
    """Dropout, some three times faster on a CPU than torch's own."""
    return inputs * (torch.rand_like(inputs) >= share).to(inputs.dtype).div_(1 - share) if share else inputs
