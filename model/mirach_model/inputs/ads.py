"""Ads' ids and `features` as arrays."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from mirach_features import category_of
from mirach_model.inputs.fields import Features, Field, check_shape, infer_fields, items, to_number, to_vector
from mirach_model.inputs.scales import Knots, Vocabulary, salt

MAX_TOKENS = 1 << 18
_TOKENS_A_FIELD = 128
_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|\w+")  # Chinese and Japanese have no spaces
_category = functools.lru_cache(maxsize=1 << 17)(category_of)


class AdArrays(NamedTuple):
    ids: Tensor  # [ads]: rows of the id table, or 0
    tokens: Tensor  # every ad's categories and words, one ad after another
    weights: Tensor  # of each token
    bounds: Tensor  # [ads + 1]: where each ad's tokens start
    positions: Tensor  # [ads, number fields]
    vectors: Tensor  # [ads, the sizes of all vector fields]
    sentences: Tensor  # [ads, sentence width]

    def take(self, rows: Tensor) -> "AdArrays":
        starts, counts = self.bounds[rows], self.bounds[rows + 1] - self.bounds[rows]
        bounds = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
        at = (starts - bounds[:-1]).repeat_interleave(counts)
        at += torch.arange(len(at), device=at.device)
        dense = (each.index_select(0, rows) for each in (self.positions, self.vectors, self.sentences))
        return AdArrays(self.ids[rows], self.tokens[at], self.weights[at], bounds, *dense)


class AdInputs:
    def __init__(self, fields: Sequence[Field], ids: Vocabulary, tokens: Vocabulary, knots: Knots) -> None:
        self.fields, self.ids, self.tokens, self.knots = list(fields), ids, tokens, knots
        self._numbers, self._vectors, self._texts = (
            [field for field in fields if field.kind == kind] for kind in ("number", "vector", "text")
        )
        self._listed = [(each, salt(each.name)) for each in fields if each.kind in ("category", "text")]

    @classmethod
    def fit(cls, ads: Sequence[Features], is_seen: np.ndarray, ids: Vocabulary, doubts: list[str]) -> Self:
        """Only values of ads that training sees get a row, since the others' rows would stay random."""
        blank = cls(infer_fields(ads, doubts), ids, ids, Knots.fit(np.empty((0, 0))))
        seen = [ads[at] for at in np.flatnonzero(is_seen).tolist()]
        tokens = Vocabulary.fit(blank._keys(seen)[0], 2, MAX_TOKENS)
        return cls(blank.fields, ids, tokens, Knots.fit(blank._number_matrix(seen)))

    @property
    def has_text(self) -> bool:
        return bool(self._texts)

    def check(self, features: Features) -> None:
        check_shape(features)
        if features:
            for field in self._numbers:
                to_number(features.get(field.name), f"features.{field.name}")
            for field in self._vectors:
                to_vector(features.get(field.name), field)

    def text(self, features: Features) -> str:
        """What a sentence encoder reads."""
        values = (item for field in self._texts for item in items((features or {}).get(field.name)))
        return ". ".join(text for value in values if value is not None and (text := str(value).strip()))

    def arrays(self, ids: np.ndarray, ads: Sequence[Features], sentences: np.ndarray) -> AdArrays:
        keys, weights, bounds = self._keys(ads)
        tokens = self.tokens.rows(keys)
        vectors = [np.empty((len(ads), 0))]
        for field in self._vectors:
            given = [to_vector((features or {}).get(field.name), field) for features in ads]
            vectors.append(np.nan_to_num(np.reshape(given, (-1, field.size)) / field.scale).clip(-4, 4))
        parts = (
            self.ids.rows(ids),
            tokens,
            weights * (tokens > 0),
            bounds,
            self.knots.positions(self._number_matrix(ads)),
            np.hstack(vectors).astype(np.float32),
            sentences,
        )
        return AdArrays(*map(torch.from_numpy, parts))

    def _number_matrix(self, ads: Sequence[Features]) -> np.ndarray:
        places = [(field.name, f"features.{field.name}") for field in self._numbers]
        rows = [[to_number((features or {}).get(name), place) for name, place in places] for features in ads]
        return np.array(rows, np.float64).reshape(len(ads), len(places))

    def _keys(self, ads: Sequence[Features]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        keys: list[int] = []
        weights: list[float] = []
        bounds = [0]
        for features in ads:
            for field, field_salt in self._listed if features else ():
                values = items(features.get(field.name))[:_TOKENS_A_FIELD]  # type: ignore[union-attr]
                if field.kind == "text":
                    text = unicodedata.normalize("NFKC", " ".join(str(each) for each in values if each))
                    words = _WORD.finditer(text.casefold())
                    values = [word[0] for word in islice(words, _TOKENS_A_FIELD)]
                if found := [key ^ field_salt for key in map(_category, values) if key != -1]:
                    keys += found
                    weights += [len(found) ** -0.5] * len(found)
            bounds.append(len(keys))
        return np.array(keys, np.int64), np.array(weights, np.float32), np.array(bounds)
