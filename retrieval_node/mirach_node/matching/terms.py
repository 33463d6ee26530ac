"""An inverted index: a term is a key that some item uses, and its handle is also its row of items."""

from collections.abc import Callable, Mapping

import numpy as np

from mirach_node.matching.outline import Outline, UnknownName
from mirach_node.matching.postings import Postings
from mirach_node.matching.shapes import Shapes
from mirach_node.store.growth import Aside
from mirach_node.store.interner import Interner
from mirach_node.store.state import State
from mirach_protocol.blobs import Blobs
from mirach_protocol.schedules import CLOCK_PREFIX
from mirach_protocol.spec import ValueType
from mirach_protocol.targeting.names import Names


class Terms:
    def __init__(self, aside: Aside) -> None:
        self.handles, self.postings, self._shapes = Interner(aside), Postings(aside), Shapes(aside)
        self.numbers: dict[str, int] = {}  # of names
        self.names = Names.of({})
        self.clocks: tuple[str, ...] = ()

    @property
    def nbytes(self) -> int:
        return self.handles.nbytes + self.postings.nbytes

    def declare(self, names: Mapping[str, object]) -> None:
        for name in names:
            self.numbers.setdefault(name, len(self.numbers))
        self.names = Names.of(dict.fromkeys(self.numbers, ValueType.STRING))  # packed values carry their type
        self.clocks = tuple(name for name in self.numbers if name.startswith(CLOCK_PREFIX))

    def outline(self, walk: Callable[[Blobs, Names], Outline], sources: Blobs) -> Outline:
        """For the writer. A name that is new, such as a time zone's clock, gets a number."""
        while True:
            try:
                return walk(sources, self.names)
            except UnknownName as unknown:
                self.declare(dict.fromkeys(unknown.args))

    def acquire(self, keys: Blobs, items: int) -> tuple[np.ndarray, np.ndarray]:
        """Like `Interner.acquire`, with rows ready for item numbers below `items`."""
        self.postings.reserve(len(self.handles) + len(keys.starts), items)
        terms, created = self.handles.acquire(keys)
        if len(created) and keys.lengths[0] >= 0:
            self._shapes.add(keys.take(created), terms[created])
        return terms, created

    def release(self, terms: np.ndarray) -> np.ndarray:
        """Returns those that are gone."""
        self._shapes.remove(gone := self.handles.release(terms))
        return gone

    def save(self) -> State:
        parts = {
            "handles": self.handles.save(),
            "postings": self.postings.save(),
            "shapes": self._shapes.save(),
        }
        return parts | {"names": list(self.numbers)}

    def load(self, state: State) -> None:
        self.handles.load(state["handles"])
        self.postings.load(state["postings"])
        self._shapes.load(state["shapes"])
        declared, self.numbers = self.numbers, {}
        self.declare(dict.fromkeys(state["names"]) | declared)

    def hit_by(self, outline: Outline) -> np.ndarray:
        """The terms that each node hits, up to its `end`. Negative ones are to be skipped."""
        terms = self.handles.find(outline.keys)
        return self._shapes.with_hits(outline, terms) if self._shapes else terms
