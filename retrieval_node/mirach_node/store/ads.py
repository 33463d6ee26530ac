"""The columns that hold ads, one element a slot."""

import secrets

import numpy as np

from mirach_kernels.tables import (
    CONTROLS,
    FLIGHT,
    PAGE,
    PAGE_SLOTS,
    SCORING,
    SEGMENT,
    SEGMENT_ITEMS,
    VECTOR_OFFSET,
    allocate,
)
from mirach_node.store import slots as layout
from mirach_node.store.growth import Aside, enlarged, roomy, with_room
from mirach_node.store.slots import ADS, PAGES, SEED, Slots
from mirach_node.store.state import State, typed_like
from mirach_protocol.rows import AdRows, VectorRows
from mirach_protocol.scalars import ABSENT, EARLIEST_US, LATEST_US


class Ads:
    """A column that no ad has needed is never written, and so takes no memory."""

    def __init__(self, dim: int, aside: Aside) -> None:
        self._aside = aside
        kinds = {"scoring": SCORING, "controls": CONTROLS, "flights": FLIGHT, "versions": np.dtype(np.int64)}
        self.columns = {name: allocate(0, kind) for name, kind in kinds.items()}  # versions are inverted
        self.columns["vectors"] = allocate((0, dim), np.uint8)
        self.in_use = {"vectors", "scoring"}
        empty = (allocate(0, kind) for kind in (np.int64, np.uint8, PAGE, SEGMENT))
        self.slots = Slots(*empty, allocate(256, np.int32), np.zeros(5, np.int64))  # type: ignore[call-arg]
        self.slots.counts[SEED] = secrets.randbits(62)
        self.touched: list[np.ndarray] = []
        self.reserve(np.zeros(1, np.int64))

    def __len__(self) -> int:
        return int(self.slots.counts[ADS])

    @property
    def page_count(self) -> int:
        return int(self.slots.counts[PAGES])

    @property
    def id_bytes(self) -> int:
        per_page = PAGE.itemsize + PAGE_SLOTS * (self.slots.ids.itemsize + self.slots.expressions.itemsize)
        return self.page_count * per_page + self.slots.buckets.nbytes

    def nbytes(self, *names: str) -> int:
        used = self.page_count * PAGE_SLOTS
        return sum(self.columns[name][:used].nbytes for name in names if name in self.in_use)

    def find(self, ids: np.ndarray) -> np.ndarray:
        """Slots, and -1 for ids that have none."""
        found = np.empty(len(ids), np.int64)
        layout.find(self.slots, np.array(ids, np.int64), found)
        return found

    def versions(self, slots: np.ndarray) -> np.ndarray:
        return ~self.columns["versions"][slots]

    def expressions(self, slots: np.ndarray) -> np.ndarray:
        segments = self.slots.pages["segment"][slots // PAGE_SLOTS].astype(np.int64)
        return segments * SEGMENT_ITEMS + self.slots.expressions[slots]

    def is_serving(self, slot: int) -> bool:
        return bool(int(self.slots.pages["serving"][slot // PAGE_SLOTS]) >> slot % PAGE_SLOTS & 1)

    def reserve(self, expressions: np.ndarray) -> None:
        """Makes room for one new ad with each of these expressions."""
        segments = int(expressions.max()) // SEGMENT_ITEMS + 1
        grown = with_room(self.slots.segments, segments, len(self.slots.segments), self._aside)
        self.slots = self.slots._replace(segments=grown)
        pages = self.page_count + len(expressions) // PAGE_SLOTS + min(len(expressions), segments) + 1
        if pages > len(self.slots.pages):
            self.slots, self.columns = self._aside(lambda: self._enlarged(roomy(pages)))
        if 4 * (len(self) + len(expressions)) > 3 * len(self.slots.buckets):
            larger = self.slots._replace(buckets=allocate(2 * (len(self) + len(expressions)), np.int32))
            self._aside(lambda: layout.rehash(larger))
            self.slots = larger

    def add(self, rows: AdRows, expressions: np.ndarray, controls: np.ndarray) -> None:
        heads, slots = rows.heads, np.empty(len(rows), np.int64)
        layout.place(self.slots, heads["id"].copy(), expressions, ~heads["paused"], slots)
        self.touched.append(slots)
        scoring, flights = np.empty(len(rows), SCORING), np.empty(len(rows), FLIGHT)
        scoring["peak"], scoring["bias"] = rows.peaks, heads["bias"]
        scoring["price"] = np.where(heads["is_cpm"], -heads["price"], heads["price"])
        flights["start_us"], flights["end_us"] = heads["start_us"], heads["end_us"]
        controls["has_flight"] = (heads["start_us"] != EARLIEST_US) | (heads["end_us"] != LATEST_US)
        self._write("vectors", slots, rows.vectors.view(np.uint8) ^ VECTOR_OFFSET, True)
        self._write("scoring", slots, scoring, True)
        self._write("controls", slots, controls, controls.view(np.int64).any())
        self._write("flights", slots, flights, controls["has_flight"].any())
        self._write("versions", slots, ~heads["version"], (heads["version"] != ABSENT).any())

    def revise(self, rows: VectorRows) -> None:
        is_stored = (slots := self.find(rows.ids)) >= 0
        slots, scoring = slots[is_stored], self.columns["scoring"]
        self.columns["vectors"][slots] = rows.vectors[is_stored].view(np.uint8) ^ VECTOR_OFFSET
        scoring["peak"][slots], scoring["bias"][slots] = rows.peaks[is_stored], rows.biases[is_stored]
        self.touched.append(slots)

    def remove(self, ids: np.ndarray) -> None:
        moves = np.empty((len(ids), 2), np.int64)
        layout.vacate(self.slots, np.array(ids, np.int64), moves)
        self.touched.append(moves.ravel())
        for name in self.in_use:
            column = self.columns[name]
            layout.move_rows(column.reshape(-1).view(np.uint8), column.strides[0], moves)

    def stop(self, slots: np.ndarray, versions: np.ndarray) -> None:
        bits = np.uint64(1) << (slots % PAGE_SLOTS).astype(np.uint64)
        np.bitwise_and.at(self.slots.pages["serving"], slots // PAGE_SLOTS, ~bits)
        self._write("versions", slots, ~versions, (versions != ABSENT).any())
        self.touched.append(slots)

    def save(self) -> State:
        pages, slots = self.page_count, self.slots
        length = (pages + 1) * PAGE_SLOTS
        used = slots._replace(
            ids=slots.ids[:length], expressions=slots.expressions[:length], pages=slots.pages[:pages]
        )
        return {
            "slots": used._asdict(),
            "columns": {name: self.columns[name][:length] for name in self.in_use},
        }

    def load(self, state: State) -> None:
        self.slots, self.in_use = typed_like(self.slots, state["slots"]), {"vectors", *state["columns"]}
        for name, column in self.columns.items():
            shape = (len(self.slots.ids), *column.shape[1:])
            saved = state["columns"].get(name)
            self.columns[name] = (
                allocate(shape, column.dtype) if saved is None else saved.view(column.dtype).reshape(shape)
            )

    def _write(self, name: str, slots: np.ndarray, values: np.ndarray, needed: bool | np.bool_) -> None:
        if needed:
            self.in_use.add(name)
        if name in self.in_use:
            self.columns[name][slots] = values

    def _enlarged(self, pages: int) -> tuple[Slots, dict[str, np.ndarray]]:
        length, used, old = (pages + 1) * PAGE_SLOTS, self.page_count * PAGE_SLOTS, self.slots
        slots = old._replace(
            ids=enlarged(old.ids, length, used),
            expressions=enlarged(old.expressions, length, used),
            pages=enlarged(old.pages, pages, self.page_count),
        )
        columns = self.columns.items()
        return slots, {name: enlarged(each, length, used * (name in self.in_use)) for name, each in columns}
