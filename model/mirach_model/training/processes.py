"""The processes that train one model: this one alone, or those that torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, distributed, nn

from mirach_protocol.errors import InvalidInput


class Team(NamedTuple):
    device: torch.device
    rank: int = 0
    size: int = 1

    def sharing_gradients(self, module: nn.Module) -> nn.Module:
        if self.size == 1:
            return module
        return nn.parallel.DistributedDataParallel(
            module, broadcast_buffers=False, find_unused_parameters=True
        )

    def total(self, own: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(own)
        return own


@contextmanager
def joined(device: str = "auto") -> Iterator[Team]:
    """`device` is auto, cpu or cuda."""
    if device == "cuda" and not torch.cuda.is_available():
        raise InvalidInput("the device is cuda, but torch finds no GPU")
    chosen = torch.device("cpu")
    if device != "cpu" and torch.cuda.is_available():
        chosen = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(chosen)
    if not distributed.is_torchelastic_launched():
        yield Team(chosen)
        return
    distributed.init_process_group("nccl" if chosen.type == "cuda" else "gloo")
    try:
        yield Team(chosen, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
