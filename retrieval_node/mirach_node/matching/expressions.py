"""The distinct expressions of ads and campaigns, and which of them a user fails."""

from collections.abc import Iterable
from itertools import compress

import numpy as np

from mirach_node.matching import circuit
from mirach_node.matching.circuit import TERM_MASK, Wiring
from mirach_node.matching.outline import Outline, outline_facts, outline_programs
from mirach_node.matching.terms import Terms
from mirach_node.matching.trees import failing_trees, tree_steps
from mirach_node.store.growth import Aside, with_room
from mirach_node.store.interner import Interner, number_keys
from mirach_node.store.state import State
from mirach_protocol.blobs import Blobs
from mirach_protocol.targeting.program import EVERYONE

_NONE = np.empty(0, np.int64)


class Expressions:
    """Expression 0 is `true`."""

    def __init__(self, aside: Aside) -> None:
        self._aside = aside
        self.programs, self.terms = Interner(aside), Terms(aside)
        self._oversize = Interner(aside)
        self._deepest = np.zeros(0, np.uint8)  # by term
        self._occurrences = 1
        self._wiring_by_row: dict[int, int] = {}
        self._wiring = _NONE
        self.clocks: tuple[str, ...] = ()  # those that some schedule uses
        self.programs.acquire(Blobs.one(EVERYONE))

    @property
    def nbytes(self) -> int:
        return self.programs.nbytes + self.terms.nbytes + self._oversize.nbytes + self.terms.handles.handles

    def program(self, expression: int) -> bytes:
        return self.programs.keys(np.array([expression])).at(0)

    def acquire(self, programs: Blobs) -> np.ndarray:
        """Searches may run in between. They see parts of the new expressions, but no ad has those yet."""
        self.terms.postings.reserve(0, len(self.programs) + len(programs.starts))
        expressions, created = self.programs.acquire(programs)
        for new in self.programs.in_slices(expressions[created]):
            self._add(self.terms.outline(outline_programs, self.programs.keys(new)), new)
            self._list_clocks()
        return expressions

    def release(self, expressions: np.ndarray) -> None:
        """Searches may run in between here too."""
        for unheld in self.programs.in_slices(self.programs.drop(expressions)):
            self._remove(self.terms.outline(outline_programs, self.programs.keys(unheld)), unheld)
            self.programs.erase(unheld)
            self._list_clocks()

    def steps_for(self, facts: bytes, withheld: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        """The circuit's steps for a user, and the expressions outside the circuit that the user fails."""
        if len(self.programs) == 1:  # only `true`
            return _NONE, _NONE
        outline = outline_facts(Blobs.one(facts), self.terms.names)
        hits, handles = self.terms.hit_by(outline), self.terms.handles
        fixed = self._wiring
        if withheld:
            mentions = self._mention_rows(name for name in withheld if name in self.terms.numbers)
            fixed = np.concatenate([fixed, mentions[mentions >= 0]])
        codes = np.empty(len(hits) * self._occurrences + len(fixed) + 1, np.int64)
        count = circuit.list_hit_rows(outline.nodes, hits, handles.table, self._deepest, codes)
        codes = codes[: count + len(fixed)]
        codes[count:] = fixed
        codes.sort()
        steps = np.empty(3 * len(codes), np.int64)
        failing = failing_trees(self._oversize.table, hits, handles.handles) if self._oversize else _NONE
        return steps[: circuit.list_steps(codes, steps)], failing

    def save(self) -> State:
        parts = {
            "programs": self.programs.save(),
            "terms": self.terms.save(),
            "oversize": self._oversize.save(),
        }
        return parts | {"deepest": self._deepest[: self.terms.handles.handles], "wiring": self._wiring}

    def load(self, state: State) -> None:
        self.programs.load(state["programs"])
        self.terms.load(state["terms"])
        self._oversize.load(state["oversize"])
        self._deepest, self._wiring = state["deepest"], state["wiring"].view(np.int64)
        self._occurrences = int(self._deepest.max(initial=0)) + 1
        self._wiring_by_row = {code & TERM_MASK: code for code in self._wiring.tolist()}
        self._list_clocks()

    def _mention_rows(self, names: Iterable[str]) -> np.ndarray:
        """As codes with row numbers, and -1 for a name that no expression uses."""
        codes = np.array([circuit.mention_code(self.terms.numbers[name]) for name in names], np.int64)
        return codes | self.terms.handles.find(number_keys(codes))

    def _list_clocks(self) -> None:
        if known := self.terms.clocks:
            self.clocks = tuple(compress(known, self._mention_rows(known) >= 0))

    def _add(self, outline: Outline, expressions: np.ndarray) -> None:
        terms, _ = self._acquire_rows(outline.keys)
        wiring = circuit.wire(outline.nodes, terms, expressions, len(self.terms.numbers), self._deepest)
        self._occurrences = max(self._occurrences, int(self._deepest[terms].max(initial=0)) + 1)
        rows, created = self._acquire_rows(number_keys(wiring.codes))
        created = created[circuit.is_wiring(wiring.codes[created])]
        if len(created):
            codes = wiring.codes[created] & ~TERM_MASK | rows[created]
            self._wiring_by_row.update(zip(rows[created].tolist(), codes.tolist(), strict=True))
            self._list_wiring()
        self.terms.postings.insert(terms, wiring.key_items)
        self.terms.postings.insert(rows, wiring.code_items)
        if wiring.is_oversize.any():
            self._oversize.acquire(_trees(outline, terms, expressions, wiring))

    def _remove(self, outline: Outline, expressions: np.ndarray) -> None:
        terms = self.terms.handles.find(outline.keys)
        wiring = circuit.wire(outline.nodes, terms, expressions, len(self.terms.numbers), self._deepest)
        rows = self.terms.handles.find(number_keys(wiring.codes))
        self.terms.postings.remove(terms, wiring.key_items)
        self.terms.postings.remove(rows, wiring.code_items)
        if wiring.is_oversize.any():
            self._oversize.release(self._oversize.find(_trees(outline, terms, expressions, wiring)))
        self._deepest[self.terms.release(terms)] = 0
        if unwired := self._wiring_by_row.keys() & self.terms.release(rows).tolist():
            for row in unwired:
                del self._wiring_by_row[row]
            self._list_wiring()

    def _acquire_rows(self, keys: Blobs) -> tuple[np.ndarray, np.ndarray]:
        handles = self.terms.handles
        self._deepest = with_room(
            self._deepest, len(handles) + len(keys.starts), handles.handles, self._aside
        )
        return self.terms.acquire(keys, self.programs.handles)

    def _list_wiring(self) -> None:
        self._wiring = np.fromiter(self._wiring_by_row.values(), np.int64, len(self._wiring_by_row))


def _trees(outline: Outline, terms: np.ndarray, expressions: np.ndarray, wiring: Wiring) -> Blobs:
    bounds = np.searchsorted(outline.nodes["source"], np.arange(len(expressions) + 1))
    trees = []
    for source in np.flatnonzero(wiring.is_oversize):
        first, end = bounds[source : source + 2]
        steps = tree_steps(
            outline.nodes[first:end], terms, int(outline.nodes["end"][first - 1]) if first else 0
        )
        trees.append(expressions[source].tobytes() + steps.tobytes())
    return Blobs.of(trees)
