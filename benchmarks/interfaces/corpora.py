"""Corpora that the engine was not tuned for. Each brings its own pyroaring matcher, as the peer."""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap

from benchmarks.peers.roaring import RoaringIndex, bitmap_of, ids_of
from benchmarks.workload import Workload
from benchmarks.workload.attributes import FIRST_INTEGER, FIRST_LARGE, FIRST_TERM, NAMES, term_texts

Matcher = Callable[[Mapping[str, Any]], np.ndarray]  # a user's attributes to the eligible ids
_NONE = BitMap()


class Standard(Workload):
    def matcher(self) -> Matcher:
        index = RoaringIndex(self)
        return lambda user: ids_of(index.match(user))


class Repeated(Standard):
    """Five times the same rules, with fresh vectors. pyroaring, short of memory, matches one fifth."""

    _TIMES = 5

    def __init__(self, ads: int, eligible: float, seed: int, dim: int, experts: int) -> None:
        super().__init__(ads, 1, seed, dim, experts)
        self._fifth = Standard(ads // self._TIMES, eligible, seed)
        self._texts, self.text_of_ad = self._fifth._texts, np.tile(self._fifth.text_of_ad, self._TIMES)

    def matcher(self) -> Matcher:
        match, firsts = self._fifth.matcher(), np.arange(0, self.ads, self._fifth.ads)
        return lambda user: np.add.outer(firsts, match(user)).ravel()


class HeavyUsers(Standard):
    """Each user is in 5,000 more audiences, all of which some ad names."""

    @functools.cached_property
    def _named(self) -> np.ndarray:
        terms = np.unique(self.expressions.terms)
        return terms[(terms >= FIRST_TERM[FIRST_LARGE]) & (terms < FIRST_TERM[FIRST_INTEGER])]

    def request(self, number: int, k: int = 1000) -> dict[str, Any]:
        request, random = super().request(number, k), np.random.default_rng([self.seed, 20, number])
        terms = random.choice(self._named, min(5_000, len(self._named)), replace=False)
        for attribute, value in zip(
            np.searchsorted(FIRST_TERM, terms, "right") - 1, term_texts().take(terms).to_pylist(), strict=True
        ):
            request["attributes"][NAMES[attribute]].append(value)
        return request


class FlatBids(Standard):
    """Every ad bids the same CPM, so that relevance alone breaks the ties."""

    def tables(self, rows: int = 100_000) -> Iterator[pa.Table]:
        for table in super().tables(rows):
            yield table.append_column("bid_type", pa.repeat("cpm", len(table)))

    @property
    def bids(self) -> np.ndarray:
        return np.full(self.ads, 2, np.float32)


class _Distinct(Standard):
    """Every ad has an expression of its own."""

    def _spell(self, attributes: dict[str, str], texts: pa.Array) -> None:
        self.attributes, self._texts, self.text_of_ad = attributes, texts, np.arange(self.ads)

    def request(self, number: int, k: int = 1000) -> dict[str, Any]:
        return super().request(number, k) | {"attributes": self._user(np.random.default_rng([21, number]))}

    def _user(self, random: np.random.Generator) -> dict[str, Any]:
        raise NotImplementedError


class Postcodes(_Distinct):
    """One ad in 500 lists 50,000 of 100,000 postcodes. The others list up to 40 neighbours."""

    _ALL, _LONG = 100_000, 50_000

    def __init__(self, ads: int, seed: int) -> None:
        super().__init__(ads, 1, seed)
        self._codes, self._ends = self._lists(np.random.default_rng([seed, 22]))
        listed = pa.LargeListArray.from_arrays(self._ends, _five_digits(self._codes))
        self._spell({"postcode": "string"}, _joined("postcode in [", pc.binary_join(listed, ", "), "]"))

    def _lists(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        lists = [
            (random.integers(self._ALL) + np.arange(random.integers(1, 41))) % self._ALL
            if ad % 500
            else random.choice(self._ALL, self._LONG, replace=False)
            for ad in range(self.ads)
        ]
        return np.concatenate(lists), np.cumsum([0, *map(len, lists)])

    def _user(self, random: np.random.Generator) -> dict[str, Any]:
        return {"postcode": f"{random.integers(self._ALL):05}"}

    def matcher(self) -> Matcher:
        rows = _inverted(self._codes, np.repeat(np.arange(self.ads), np.diff(self._ends)))
        return lambda user: ids_of(rows.get(int(user["postcode"]), _NONE))


class OnePostcode(Postcodes):
    """So few ads are eligible that any work for each stored ad shows."""

    def _lists(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return random.integers(self._ALL, size=self.ads), np.arange(self.ads + 1)


class DeepTrees(_Distinct):
    """Random trees of AND and OR, with 40 conditions each, nested up to 40 deep."""

    _SHAPES, _LEAVES, _NAMES, _VALUES, _LISTED = 16, 40, 12, 24, 4

    def __init__(self, ads: int, seed: int) -> None:
        super().__init__(ads, 1, seed)
        random, size = np.random.default_rng([seed, 23]), (self._LEAVES, ads)
        self._trees = [_tree(random, range(self._LEAVES), at / self._SHAPES) for at in range(self._SHAPES)]
        self._names, self._negated = random.integers(self._NAMES, size=size), random.random(size) < 0.3
        self._values = random.integers(self._VALUES, size=(self._LISTED, *size), dtype=np.int8)
        parts = [self._text(tree, slice(at, None, self._SHAPES)) for at, tree in enumerate(self._trees)]
        order = np.argsort(np.argsort(np.arange(ads) % self._SHAPES, kind="stable"))
        self._spell({f"a{at}": "string" for at in range(self._NAMES)}, pa.concat_arrays(parts).take(order))

    def _text(self, tree: Any, ads: slice, depth: int = 0) -> pa.Array:
        if isinstance(tree, list):
            left, right = (self._text(child, ads, depth + 1) for child in tree)
            return _joined("(", left, " or " if depth % 2 else " and ", right, ")")
        values = [part for listed in self._values[:, tree, ads] for part in (_digits(listed), ", ")][:-1]
        verb = pc.if_else(self._negated[tree, ads], " not in [", " in [")
        return _joined("a", _digits(self._names[tree, ads]), verb, *values, "]")

    def _user(self, random: np.random.Generator) -> dict[str, Any]:
        return {name: random.choice(self._VALUES, 2, replace=False).tolist() for name in self.attributes}

    def matcher(self) -> Matcher:
        """Conditions are indexed by their place in the tree, and each shape is evaluated over bitmaps."""
        ads = np.arange(self.ads)
        terms = self._names * self._VALUES + self._values
        places = [
            _inverted(terms[:, place].T.ravel(), ads.repeat(self._LISTED)) for place in range(self._LEAVES)
        ]
        negating = [bitmap_of(ads[negated]) for negated in self._negated]
        shaped = [bitmap_of(ads[at :: self._SHAPES]) for at in range(self._SHAPES)]

        def evaluate(tree: Any, leaves: list[BitMap], depth: int = 0) -> BitMap:
            if not isinstance(tree, list):
                return leaves[tree]
            join = operator.or_ if depth % 2 else operator.and_
            return join(*(evaluate(child, leaves, depth + 1) for child in tree))

        def match(user: Mapping[str, Any]) -> np.ndarray:
            held = [int(name[1:]) * self._VALUES + value for name, values in user.items() for value in values]
            leaves = [
                BitMap.union(*(rows.get(term, _NONE) for term in held)) ^ negated
                for rows, negated in zip(places, negating, strict=True)
            ]
            passing = (evaluate(tree, leaves) for tree in self._trees)
            return ids_of(BitMap.union(*map(operator.and_, shaped, passing)))

        return match


def churned(corpus: Standard, rounds: int = 10) -> Iterator[pa.Table]:
    """Every ad is rewritten each round, with rules that no other round has. The last round is the corpus."""
    for number in range(1, rounds + 1):
        passing = Standard(corpus.ads, corpus.eligible, corpus.seed + number, corpus.dim)
        ids = np.random.default_rng(number).permutation(corpus.ads)
        for table in passing.tables():
            yield table.set_column(0, "id", pa.array(ids[table["id"].to_numpy()]))
    yield from corpus.tables()


def _tree(random: np.random.Generator, leaves: range, lean: float) -> Any:
    """Pairs of subtrees. The more it leans, the nearer it is to one long chain."""
    if len(leaves) == 1:
        return leaves[0]
    split = 1 if random.random() < lean else random.integers(1, len(leaves))
    return [_tree(random, leaves[:split], lean), _tree(random, leaves[split:], lean)]


def _inverted(terms: np.ndarray, ads: np.ndarray) -> dict[int, BitMap]:
    order = np.argsort(terms, kind="stable")
    distinct, starts = np.unique(terms[order], return_index=True)
    return dict(zip(distinct.tolist(), map(bitmap_of, np.split(ads[order], starts[1:])), strict=True))


def _digits(numbers: np.ndarray) -> pa.Array:
    return pa.array(numbers).cast(pa.string())


def _five_digits(numbers: np.ndarray) -> pa.Array:
    return pc.utf8_lpad(_digits(numbers), 5, "0")


def _joined(*parts: Any) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")
