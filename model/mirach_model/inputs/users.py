"""A batch of feature values as arrays. Three features feed the history towers, and the rest the cohort's."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from mirach_features import Batch, Config
from mirach_model.inputs.scales import Knots, Vocabulary, salt

RECENT_ADS, RECENT_AGES, SURFACE_ADS = "model.recent_ads", "model.recent_ages", "model.surface_ads."
AGES = 32  # an age in seconds is known by its binary logarithm
MAX_TOKENS = 1 << 18


class UserArrays(NamedTuple):
    recent: Tensor  # [users, history]: rows of the catalogue, newest first, or 0
    ages: Tensor  # [users, history]
    surfaces: Tensor  # [users, surfaces, length]: rows of the id table, or 0
    tokens: Tensor  # [users, categories]
    positions: Tensor  # [users, numbers]

    def take(self, rows: Tensor, device: torch.device | None = None) -> "UserArrays":
        return UserArrays(*(each.index_select(0, rows).to(device) for each in self))


class UserInputs:
    def __init__(
        self,
        configs: Sequence[Config],
        catalogue: Vocabulary,
        ids: Vocabulary,
        tokens: Vocabulary,
        knots: Knots,
    ) -> None:
        self.configs, self.catalogue, self.ids = list(configs), catalogue, ids
        self.tokens, self.knots = tokens, knots
        self.surfaces = [config.name for config in configs if config.name.startswith(SURFACE_ADS)]
        taken = {RECENT_ADS, RECENT_AGES, *self.surfaces}
        types = {config.name: config.type for config in configs if config.name not in taken}
        self._numbers = [name for name, kind in types.items() if kind.startswith("number")]
        self._categories = [name for name, kind in types.items() if kind.startswith("category")]
        widths = [int(types[name].partition("[")[2].rstrip("]") or 1) for name in self._categories]
        self._salts = np.repeat(np.array([salt(name) for name in self._categories], np.int64), widths)

    @classmethod
    def fit(
        cls,
        configs: Sequence[Config],
        catalogue: Vocabulary,
        ids: Vocabulary,
        sample: Batch,
        users: np.ndarray,
    ) -> Self:
        """A category gets a row once three users have it, so that a postcode does not become a user's id."""
        blank = cls(configs, catalogue, ids, ids, Knots.fit(np.empty((0, 0))))
        categories = _columns(sample, blank._categories, np.int64)
        rows, columns = np.nonzero(categories != -1)
        keys, owners = categories[rows, columns] ^ blank._salts[columns], users[rows]
        order = np.lexsort((owners, keys))
        is_new = np.ones(len(order), bool)
        is_new[1:] = (np.diff(keys[order]) != 0) | (np.diff(owners[order]) != 0)
        tokens = Vocabulary.fit(keys[order[is_new]], 3, MAX_TOKENS)
        return cls(configs, catalogue, ids, tokens, Knots.fit(_columns(sample, blank._numbers, np.float64)))

    def arrays(self, batch: Batch) -> UserArrays:
        parts = (
            self.catalogue.rows(batch[RECENT_ADS]).astype(np.int32),
            np.minimum(np.frexp(np.fmax(batch[RECENT_AGES], 0.5))[1], AGES - 1).astype(np.uint8),
            self.ids.rows(np.stack([batch[name] for name in self.surfaces], 1)).astype(np.int32),
            self.tokens.rows(_columns(batch, self._categories, np.int64) ^ self._salts).astype(np.int32),
            self.knots.positions(_columns(batch, self._numbers, np.float64)),
        )
        return UserArrays(*map(torch.from_numpy, parts))


def _columns(batch: Batch, names: list[str], dtype: type) -> np.ndarray:
    return np.column_stack([batch[name] for name in names]) if names else np.empty((len(batch), 0), dtype)
