"""A few users and requests that a feature must handle before it is released."""

import math
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from mirach_features.definition.config import Config, decode_json, fields_of
from mirach_features.definition.files import read_text
from mirach_features.kernel.rows import TEXT
from mirach_features.plan.plan import Plan
from mirach_features.plan.values import RUN_FAILURE
from mirach_features.stores.cells import category_of, to_cells
from mirach_features.stores.memory import MemoryStore
from mirach_features.stores.records import Record, parse_record
from mirach_features.stores.store import now_us
from mirach_protocol.errors import InvalidInput, shown, unknown
from mirach_protocol.scalars import to_time_us
from mirach_protocol.shapes import to_shape
from mirach_protocol.users import to_user

_REQUESTS_A_BATCH = 256


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    type: str
    time: Any
    user: Any = None
    fields: dict[str, Any] | None = None
    expect: dict[str, Any] | None = None


class _Sample(msgspec.Struct):
    place: str
    user: str | None
    now_us: int
    fields: dict[str, Any] = {}
    expect: dict[str, Any] = {}


class Samples:
    """Store records, and records of type `request`, whose `expect` may give features' right values.

    Without requests, each user is read just after their last record. A user with no data is always tried.
    """

    def __init__(self, records: Iterable[object] = (), places: Sequence[str] = ()) -> None:
        self._requests: list[_Sample] = []
        self._fields: dict[str, dict[str, bool]] = {"event": {}, "profile": {}, "request": {}}  # all text?
        stored = []
        for position, data in enumerate(records):
            place = places[position] if places else f"sample {position}"
            try:
                stored += self._take(data, place)
            except InvalidInput as error:
                raise InvalidInput(f"{place}: {error}") from None
        self._is_empty = not stored and not self._requests
        self._store = MemoryStore()
        self._store.apply(stored)
        if not self._requests:
            latest = {record.user: record.time_us for record in sorted(stored, key=lambda each: each.time_us)}
            self._requests = [
                _Sample(f"sample user {shown(user)}", user, at + 1) for user, at in latest.items()
            ]
        self._requests.append(_Sample("a user with no data", None, now_us()))

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> "Samples":
        """One JSON record a line."""
        place, records, places = str(path), [], []
        try:
            for number, line in enumerate(read_text(Path(path)).split("\n"), 1):
                if line.strip():
                    places.append(place := f"{path}:{number}")
                    records.append(decode_json(line))
        except InvalidInput as error:
            raise InvalidInput(f"{place}: {error}") from None
        if not records:
            raise InvalidInput(f"{path}: there are no samples in it")
        return cls(records, places)

    def faults(self, configs: Sequence[Config]) -> dict[str, str]:
        """The first thing wrong with each feature that has a fault."""
        faults = {config.name: fault for config in configs for fault in self._field_faults(config)}
        plan = Plan.of(configs)
        for start in range(0, len(self._requests), _REQUESTS_A_BATCH):
            chosen = self._requests[start : start + _REQUESTS_A_BATCH]
            users, fields, nows_us = zip(
                *[(each.user, each.fields, each.now_us) for each in chosen], strict=True
            )
            batch = plan.read(self._store, users, fields, nows_us, 0)
            for row, sample in enumerate(chosen):
                values = batch.row(row)
                for name in values.failures:
                    faults.setdefault(name, f"fails on {sample.place}: {RUN_FAILURE}")
                for name, expected in sample.expect.items():
                    if name in plan.positions and not _agree(values[name], expected):
                        wrong = f"expected {shown(expected)}, got {shown(values[name])}"
                        faults.setdefault(name, f"fails on {sample.place}: {wrong}")
        return faults

    def _take(self, data: Any, place: str) -> list[Record]:
        if isinstance(data, dict) and str(data.get("type")).strip().lower() == "request":
            given = to_shape(data, _Request)
            user, fields = None if given.user is None else to_user(given.user), given.fields or {}
            self._requests.append(
                _Sample(place, user, to_time_us(given.time, "time"), fields, given.expect or {})
            )
            source, records = "request", []
        else:
            records = [parse_record(data, now_us())]
            source = records[0].type
        for name, value in (data.get("fields") or {}).items():
            try:
                cells = to_cells(value)
            except InvalidInput as error:
                raise InvalidInput(f"field {shown(name)}: {error}") from None
            if cells:
                self._fields[source][name] = self._fields[source].get(name, True) and cells[0][0] == TEXT
        return records

    def _field_faults(self, config: Config) -> Iterator[str]:
        for source, kind, name in () if self._is_empty else sorted(fields_of([config])):
            if name not in self._fields[source]:
                yield f"no sample has it: {unknown(f'{source} field', name, self._fields[source])}"
            elif kind == "number" and self._fields[source][name]:
                yield f"{source} field {name!r} holds text in the samples; read it with {source}.category"


def _agree(value: Any, expected: Any) -> bool:
    if isinstance(value, list) and isinstance(expected, list):
        padded = expected + [None] * (len(value) - len(expected))
        return len(padded) == len(value) and all(map(_agree, value, padded))
    if not isinstance(expected, str | int | float):
        return value is None and expected is None
    if isinstance(value, int):
        return value in (expected, category_of(expected))
    try:
        return math.isclose(value, float(expected), rel_tol=1e-6)
    except (TypeError, ValueError):
        return False
