from typing import Annotated

import msgspec

from mirach_model.settings import MAX_INTERESTS

_Rows = Annotated[int, msgspec.Meta(ge=1, le=1 << 27)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 22)]
_Width = Annotated[int, msgspec.Meta(ge=1, le=1024)]


class Sizes(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """All that it takes to lay out a network."""

    dim: _Width
    hidden: Annotated[int, msgspec.Meta(ge=1, le=4096)]
    interests: Annotated[int, msgspec.Meta(ge=1, le=MAX_INTERESTS)]
    history: _Width
    surfaces: _Width
    gated: bool  # or else the experts are merged into one vector, for a plain dot product
    ids: _Rows
    ad_tokens: _Rows
    ad_numbers: _Count
    ad_vectors: _Count
    sentences: _Count
    user_tokens: _Rows
    user_numbers: _Count
    contexts: _Count

    @property
    def signals(self) -> list[str]:
        interests = [f"interest {number + 1}" for number in range(self.interests)]
        return [*interests, "cohort", "co-engagement", *["semantic"] * bool(self.sentences)]

    @property
    def experts(self) -> list[str]:
        return self.signals if self.gated else ["merged"]
