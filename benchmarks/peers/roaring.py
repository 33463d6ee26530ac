"""Matching by an inverted index of Roaring bitmaps over ad ids.

No expression of the workload names an attribute twice, so the clauses of an AND need no counting: each
attribute gives the ads that it lets through. Clauses inside a group are indexed by their place in it, and
each shape of group is evaluated once, over bitmaps. A range costs one lookup. Working bitmaps are kept
dense, since Roaring merges sparse ones several times more slowly.
"""

import bisect
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numba
import numpy as np
from pyroaring import BitMap

from benchmarks.workload import Workload
from benchmarks.workload.attributes import CUTS, FIRST_INTEGER, FIRST_TERM, NAMES, term_texts
from benchmarks.workload.expressions import Expressions
from benchmarks.workload.shapes import ROLES, SHAPES

_CUTS = CUTS[:-1].tolist()
_NONE = BitMap()
_POPULAR = 0.002  # of the ads


class RoaringIndex:
    def __init__(self, workload: Workload) -> None:
        self._everyone = BitMap(range(workload.ads))
        self._attributes: list[_Attribute] = []
        if workload.expressions is None:
            return
        expressions, text_of_ad = workload.expressions, workload.text_of_ad
        owners = np.repeat(np.arange(len(expressions.shapes)), np.diff(expressions.clause_starts))

        def ads_with(clauses: np.ndarray) -> BitMap:
            has_one = np.zeros(len(expressions.shapes), bool)
            has_one[owners[clauses]] = True
            return bitmap_of(np.flatnonzero(has_one[text_of_ad]))

        required = (expressions.roles == 0) & ~expressions.negated
        self._attributes = [
            _Attribute(listing, ads_with(required & (expressions.attributes == at)), self._everyone)
            for at, listing in enumerate(_listings(expressions, text_of_ad, 0))
        ]
        self._places = [
            (
                _listings(expressions, text_of_ad, role),
                ads_with((expressions.roles == role) & expressions.negated),
            )
            for role in range(1, ROLES)
        ]
        shape_of_ad = expressions.shapes[text_of_ad]
        self._by_shape = [bitmap_of(np.flatnonzero(shape_of_ad == shape)) for shape in range(len(SHAPES))]

    def match(self, attributes: Mapping[str, Any]) -> BitMap:
        if not self._attributes:
            return self._everyone.copy()
        user = [_keys(at, attributes.get(name, [])) for at, name in enumerate(NAMES)]
        passing = []
        for listings, negating in self._places:
            place = self._by_shape[0].copy()  # these ads have no group; they only keep the bitmap dense
            for listing, keys in zip(listings, user, strict=True):
                for key in keys:
                    place |= listing.get(key, _NONE)
            place ^= negating
            passing.append(place)
        matched = self._by_shape[0].copy()
        for shape, ads in zip(SHAPES[1:], self._by_shape[1:], strict=True):
            matched |= ads & shape.formula(self._everyone, *passing[: shape.clauses])
        for attribute, keys in zip(self._attributes, user, strict=True):
            for key in keys:
                matched -= attribute.forbidding.get(key, _NONE)
        for attribute, keys in zip(self._attributes, user, strict=True):
            matched &= attribute.allowing(keys)
        return matched


class _Attribute:
    """One attribute's clauses outside groups. A popular value's row also holds the ads that do not ask."""

    def __init__(self, listing: dict[Any, BitMap], requiring: BitMap, everyone: BitMap) -> None:
        self._indifferent = everyone - requiring
        self._popular, self._rare, self.forbidding = {}, {}, {}
        while listing:
            key, ads = listing.popitem()
            if forbidding := ads & self._indifferent:
                self.forbidding[key] = forbidding
                ads = ads - forbidding
            if len(ads) > _POPULAR * len(everyone):
                self._popular[key] = self._indifferent | ads
            else:
                self._rare[key] = ads

    def allowing(self, keys: list[Any]) -> BitMap:
        rows = [self._popular[key] for key in keys if key in self._popular] or [self._indifferent]
        rows += [self._rare[key] for key in keys if key in self._rare]
        if len(rows) == 1:
            return rows[0]
        allowed = rows[0] | rows[1]
        for row in rows[2:]:
            allowed |= row
        return allowed


def ids_of(bitmap: BitMap) -> np.ndarray:
    return np.frombuffer(bitmap.to_array(), np.uint32).astype(np.int64)


def _keys(attribute: int, values: Any) -> list[Any]:
    values = values if isinstance(values, list) else [values]
    if attribute < FIRST_INTEGER:
        return values
    return [max(bisect.bisect_right(_CUTS, value) - 1, 0) for value in values]


def _listings(expressions: Expressions, text_of_ad: np.ndarray, role: int) -> list[dict[Any, BitMap]]:
    """Per attribute, the ads that list each value, or each stretch of integers between two cuts."""
    starts, ads = _invert(expressions, text_of_ad, role, FIRST_TERM[-1])
    listings = []
    for attribute in range(len(NAMES)):
        first, end = FIRST_TERM[attribute : attribute + 2]
        terms = first + np.flatnonzero(np.diff(starts[first : end + 1]))
        postings = (ads[starts[term] : starts[term + 1]] for term in terms.tolist())
        if attribute < FIRST_INTEGER:
            listings.append(
                dict(zip(term_texts().take(terms).to_pylist(), map(bitmap_of, postings), strict=True))
            )
        else:
            listings.append(_by_stretch((terms - first).tolist(), postings))
    return listings


def _by_stretch(ranges: list[int], postings: Iterator[np.ndarray]) -> dict[Any, BitMap]:
    entering_or_leaving = defaultdict(list)
    for term, ads in zip(ranges, postings, strict=True):
        for cut in divmod(term, len(CUTS)):
            entering_or_leaving[cut].append(ads)
    stretches, inside = {}, _NONE
    for cut in range(len(_CUTS)):
        if cut in entering_or_leaving:
            inside = inside ^ bitmap_of(np.sort(np.concatenate(entering_or_leaving[cut])))
        stretches[cut] = inside
    return stretches


def bitmap_of(ids: np.ndarray) -> BitMap:
    return BitMap(array("I", ids.astype(np.uint32, copy=False).tobytes()))


@numba.njit(cache=True)
def _invert(
    expressions: Expressions, text_of_ad: np.ndarray, role: int, terms: int
) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort: `ads[starts[term] : starts[term + 1]]` list the term in that role, ascending."""
    shapes, clause_starts, _, _, roles, term_starts, listed = expressions
    ends, ads = np.zeros(terms + 1, np.int64), np.empty(0, np.uint32)
    for filling in (False, True):
        for ad, text in enumerate(text_of_ad):
            if role > 0 and shapes[text] == 0:
                continue
            for clause in range(clause_starts[text], clause_starts[text + 1]):
                if roles[clause] == role:
                    for at in range(term_starts[clause], term_starts[clause + 1]):
                        if filling:
                            ads[ends[listed[at] + 1]] = ad
                        ends[listed[at] + 1] += 1
        if not filling:
            ads = np.empty(ends.sum(), np.uint32)
            ends = np.cumsum(ends) - ends
    return ends, ads
