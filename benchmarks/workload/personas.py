"""Personas: the typical users from whom both real users and clauses take their values."""

from typing import Any

import numpy as np

from benchmarks.workload.attributes import (
    FIRST_INTEGER,
    FIRST_LARGE,
    FIRST_MEDIUM,
    FIRST_TERM,
    NAMES,
    SIZES,
    ZIPF_EXPONENTS,
    term_texts,
    zipf_rank,
)

PERSONAS = 256
_OWN_PERSONA = 0.5  # the rest of a user's attributes each come from some other persona
_CANDIDATES = 8


class Personas:
    """
    held      int64 [string attributes]                  how many values a persona holds
    terms     int32 [string attributes, PERSONAS, held]  those values, the most popular first
    holders   uint64 [string terms, PERSONAS / 64]       a bit for each persona that holds the term
    """

    def __init__(self, random: np.random.Generator) -> None:
        self.held = np.array([_values_held(attribute)[0] for attribute in range(FIRST_INTEGER)])
        self.terms = np.zeros((FIRST_INTEGER, PERSONAS, self.held.max()), np.int32)
        self.holders = np.zeros((FIRST_TERM[FIRST_INTEGER], PERSONAS // 64), np.uint64)
        for attribute, persona in np.ndindex(FIRST_INTEGER, PERSONAS):
            terms = np.sort(_distinct_terms(random, attribute, self.held[attribute]))
            self.terms[attribute, persona, : len(terms)] = terms
            self.holders[terms, persona // 64] |= np.uint64(1 << persona % 64)
        self.share_holding = np.bitwise_count(self.holders).sum(axis=1, dtype=np.int32) / PERSONAS
        self._popularity = np.zeros((len(NAMES), PERSONAS))
        for attribute, held in enumerate(self.held):
            popularity = np.log(self.share_holding[self.terms[attribute, :, :held]].sum(axis=1))
            self._popularity[attribute] = popularity - popularity.mean()
        self._numbers = zipf_rank(
            random.random((PERSONAS, len(NAMES) - FIRST_INTEGER)),
            SIZES[FIRST_INTEGER:],
            ZIPF_EXPONENTS[FIRST_INTEGER:],
        )

    def user(self, random: np.random.Generator) -> dict[str, Any]:
        """A blend of personas, plus rare values of the user's own.

        Popular values pass more clauses. Of a few blends, the one of most average popularity is kept, so
        that the eligible share holds user by user.
        """
        shape = (_CANDIDATES, len(NAMES))
        own, others = random.integers(PERSONAS), random.integers(PERSONAS, size=shape)
        blends = np.where(random.random(shape) < _OWN_PERSONA, own, others)
        blend = blends[np.abs(self._popularity[np.arange(len(NAMES)), blends].sum(axis=1)).argmin()]
        user: dict[str, Any] = {}
        for attribute, (name, persona) in enumerate(zip(NAMES, blend, strict=True)):
            if attribute >= FIRST_INTEGER:
                user[name] = int(self._numbers[persona, attribute - FIRST_INTEGER])
                continue
            shared, personal = _values_held(attribute)
            terms = self.terms[attribute, persona, :shared].tolist()
            terms += _distinct_terms(random, attribute, personal, from_quantile=0.8)
            values = [term_texts()[term].as_py() for term in dict.fromkeys(terms)]
            user[name] = values if shared > 1 else values[0]
        return user


def _values_held(attribute: int) -> tuple[int, int]:
    """How many come from a persona, and how many are the user's own."""
    if attribute < FIRST_MEDIUM:
        return 1 + int(SIZES[attribute]) // 14, 0
    return (6, 1) if attribute < FIRST_LARGE else (9, 4)


def _distinct_terms(
    random: np.random.Generator, attribute: int, count: int, from_quantile: float = 0.0
) -> list[int]:
    ranks: set[int] = set()
    while len(ranks) < count:
        quantiles = random.uniform(from_quantile, 1.0, count - len(ranks))
        ranks.update(map(int, zipf_rank(quantiles, SIZES[attribute], ZIPF_EXPONENTS[attribute])))
    return [int(FIRST_TERM[attribute]) + rank for rank in ranks]
