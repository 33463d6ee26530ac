from typing import Annotated

import msgspec
from msgspec import Meta

from mirach_model.data.dataset import Dataset
from mirach_model.towers.sizes import MAX_INTERESTS, Sizes

_Share = Annotated[float, Meta(ge=0, le=0.9)]
_Weight = Annotated[float, Meta(ge=0, le=100)]


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    dim: Annotated[int, Meta(ge=2, le=1024)] = 64
    hidden: Annotated[int, Meta(ge=1, le=4096)] = 256
    interests: Annotated[int, Meta(ge=1, le=MAX_INTERESTS)] = 4
    gated: bool = True
    epochs: Annotated[int, Meta(ge=1, le=10_000)] = 20
    patience: Annotated[int, Meta(ge=1)] = 2
    batch: Annotated[int, Meta(ge=1, le=1 << 16)] = 512
    negatives: Annotated[int, Meta(ge=1, le=1 << 16)] = 512
    learning_rate: Annotated[float, Meta(gt=0, le=1)] = 0.005
    weight_decay: _Weight = 0.1
    dropout: _Share = 0.2
    id_dropout: _Share = 0.1
    balance: _Weight = 0.05
    distillation: Annotated[float, Meta(ge=0, le=1)] = 0.5

    def sizes(self, data: Dataset) -> Sizes:
        return Sizes(
            dim=self.dim,
            hidden=self.hidden,
            interests=self.interests,
            gated=self.gated,
            history=data.users.recent.shape[1],
            surfaces=data.users.surfaces.shape[1],
            ids=len(data.ad_inputs.ids),
            ad_tokens=len(data.ad_inputs.tokens),
            ad_numbers=data.ads.positions.shape[1],
            ad_vectors=data.ads.vectors.shape[1],
            sentences=data.ads.sentences.shape[1],
            user_tokens=len(data.user_inputs.tokens),
            user_numbers=data.users.positions.shape[1],
            contexts=len(data.delivery.names),
        )
