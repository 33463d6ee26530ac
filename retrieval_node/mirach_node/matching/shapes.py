"""Circles and points on Earth. Each distinct one is a term, and distance decides which terms a key hits."""

from typing import Any

import numpy as np

from mirach_node.matching.outline import KIND_AT, SHAPE, VALUE_AT, Outline
from mirach_node.store.growth import Aside, with_room
from mirach_node.store.state import State
from mirach_protocol import geo
from mirach_protocol.blobs import Blobs
from mirach_protocol.jit import entry, inner, long_entry
from mirach_protocol.memory import load_word

# reach: the squared chord of a circle's radius, and 0 for a point.
_SHAPE = np.dtype([("x", "f8"), ("y", "f8"), ("z", "f8"), ("reach", "f8"), ("name", "i4"), ("term", "i4")])
_unit_vector, _squared_chord = inner(geo.unit_vector), inner(geo.squared_chord)


class Shapes:
    def __init__(self, aside: Aside) -> None:
        self._aside = aside
        self._shapes = np.zeros(0, _SHAPE)
        self._places: dict[int, int] = {}  # by term; together they fill the start of `_shapes`

    def __len__(self) -> int:
        return len(self._places)

    def add(self, keys: Blobs, terms: np.ndarray) -> None:
        """New terms, of any kind."""
        chosen = keys.data[keys.starts + KIND_AT] == SHAPE
        if chosen.any():
            used, terms = len(self), terms[chosen]
            self._shapes = with_room(self._shapes, used + len(terms), used, self._aside)
            _describe(keys.take(chosen), terms, self._shapes[used:])
            self._places.update(zip(terms.tolist(), range(used, used + len(terms)), strict=True))

    def remove(self, terms: np.ndarray) -> None:
        for term in self._places.keys() & terms.tolist() if self._places else ():
            place, last = self._places.pop(term), len(self._places)
            if place != last:
                self._shapes[place] = self._shapes[last]
                self._places[int(self._shapes["term"][place])] = place

    def save(self) -> State:
        return {"shapes": self._shapes[: len(self)]}

    def load(self, state: State) -> None:
        self._shapes = state["shapes"].view(_SHAPE)
        self._places = {term: place for place, term in enumerate(self._shapes["term"].tolist())}

    def with_hits(self, outline: Outline, terms: np.ndarray) -> np.ndarray:
        """Each node's terms, then the shapes that its own shapes hit. Moves the nodes' ends to match."""
        probes, room = np.empty(len(terms), _SHAPE), len(terms) + 1024
        while True:
            out, ends = np.empty(room, np.int64), np.empty(len(outline.nodes), np.int64)
            room = _with_hits(outline, terms, self._shapes[: len(self)], probes, out, ends)
            if room <= len(out):
                outline.nodes["end"] = ends
                return out[:room]


@inner
def _read(data: np.ndarray, start: int, shape: Any) -> None:
    lat = np.int64(load_word(data, start + VALUE_AT)).view(np.float64)
    lon = np.int64(load_word(data, start + VALUE_AT + 8)).view(np.float64)
    radius = np.int64(load_word(data, start + VALUE_AT + 16)).view(np.float64)
    shape.x, shape.y, shape.z = _unit_vector(lat, lon)
    shape.reach, shape.name = _squared_chord(radius) if radius >= 0 else 0.0, load_word(data, start) & 0xFFFF


@entry
def _describe(keys: Blobs, terms: np.ndarray, shapes: np.ndarray) -> None:
    for index in range(len(terms)):
        _read(keys.data, keys.starts[index], shapes[index])
        shapes[index].term = terms[index]


@long_entry
def _with_hits(
    outline: Outline,
    terms: np.ndarray,
    shapes: np.ndarray,
    probes: np.ndarray,
    out: np.ndarray,
    ends: np.ndarray,
) -> int:
    keys, nodes, first, count, probing = outline.keys, outline.nodes, 0, 0, 0
    for index in range(len(outline.nodes)):
        node = nodes[index]
        for key in range(first, node.end):
            if keys.data[keys.starts[key] + KIND_AT] == SHAPE:
                _read(keys.data, keys.starts[key], probes[probing])
                probing += 1
            elif terms[key] >= 0:
                out[min(count, len(out) - 1)], count = terms[key], count + 1
        first, ends[index] = node.end, count
        if index + 1 < len(nodes) and not (node.flip or nodes[index + 1].flip):
            if nodes[index + 1].name == node.name and nodes[index + 1].depth == node.depth:
                continue  # ORed with the next leaf, which lists the hits of both, each once
        for place in range(len(shapes) if probing else 0):
            shape = shapes[place]
            for at in range(probing if shape.name == node.name else 0):
                probe = probes[at]
                distance = (shape.x - probe.x) ** 2 + (shape.y - probe.y) ** 2 + (shape.z - probe.z) ** 2
                if distance <= shape.reach + probe.reach:
                    out[min(count, len(out) - 1)], count = shape.term, count + 1
                    break
        probing, ends[index] = 0, count
    return count
