"""The distinct label sets of ads, and which of them a filter refuses."""

import numpy as np

from mirach_node.matching.outline import Outline, outline_facts, outline_programs
from mirach_node.matching.terms import Terms
from mirach_node.matching.trees import tree_steps
from mirach_node.store.growth import Aside
from mirach_node.store.interner import Interner
from mirach_node.store.state import State
from mirach_protocol.blobs import Blobs
from mirach_protocol.facts import NO_FACTS


class LabelSets:
    """Set 0 is empty."""

    def __init__(self, aside: Aside) -> None:
        self.sets, self.terms = Interner(aside), Terms(aside)
        self.sets.acquire(Blobs.one(NO_FACTS))

    @property
    def nbytes(self) -> int:
        return self.sets.nbytes + self.terms.nbytes

    def facts(self, label_set: int) -> bytes:
        return self.sets.keys(np.array([label_set])).at(0)

    def acquire(self, labels: Blobs) -> np.ndarray:
        self.terms.postings.reserve(0, len(self.sets) + len(labels.starts))
        sets, created = self.sets.acquire(labels)
        for new in self.sets.in_slices(sets[created]):
            outline = self.terms.outline(outline_facts, self.sets.keys(new))
            terms, _ = self.terms.acquire(outline.keys, self.sets.handles)
            self.terms.postings.insert(terms, _item_of_each_key(outline, new))
        return sets

    def release(self, sets: np.ndarray) -> None:
        for unheld in self.sets.in_slices(self.sets.drop(sets)):
            outline = self.terms.outline(outline_facts, self.sets.keys(unheld))
            terms = self.terms.handles.find(outline.keys)
            self.terms.postings.remove(terms, _item_of_each_key(outline, unheld))
            self.terms.release(terms)
            self.sets.erase(unheld)

    def save(self) -> State:
        return {"sets": self.sets.save(), "terms": self.terms.save()}

    def load(self, state: State) -> None:
        self.sets.load(state["sets"])
        self.terms.load(state["terms"])

    def steps_for(self, filters: Blobs) -> np.ndarray:
        outline = outline_programs(filters, self.terms.names)
        return tree_steps(outline.nodes, self.terms.hit_by(outline))


def _item_of_each_key(outline: Outline, items: np.ndarray) -> np.ndarray:
    return items[outline.nodes["source"]].repeat(np.diff(outline.nodes["end"], prepend=0))
