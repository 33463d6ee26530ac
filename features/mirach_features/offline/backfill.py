"""For each logged request, the features as an online read would have given them at that time."""

import os
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from mirach_features.definition.feature import Definition
from mirach_features.kernel.words import MISSING
from mirach_features.offline import columns, logs
from mirach_features.offline.logs import Naming
from mirach_features.offline.tables import Source, Table
from mirach_features.plan.plan import Plan
from mirach_features.plan.values import Batch
from mirach_features.stores.log import Log
from mirach_protocol.errors import InvalidInput

_WORDS_A_BATCH = 1 << 23


class Backfill:
    """Each log is a CSV or Parquet path, an Arrow table, a data frame or a dict of columns.

    The logs are held in memory. `batches` bounds what the results take.
    """

    def __init__(
        self,
        features: Plan | Iterable[Definition],
        requests: Source,
        events: Source | None = None,
        profiles: Source | None = None,
        naming: Naming = Naming(),  # noqa: B008 - it is immutable
        threads: int | None = None,
    ) -> None:
        self._threads = threads or os.cpu_count() or 1
        self.plan = features if isinstance(features, Plan) else Plan.of(features)
        needed, self._requests = self.plan.linked.fields, Table(requests, "requests")
        self._tables = {"request": self._requests}
        self._events = self._profiles = Log.of([])
        if self.plan.linked.reads_events:
            table = self._tables["event"] = _needed(events, "events")
            self._events = logs.event_log(table, naming, needed["event"])
        if needed["profile"]:
            table = self._tables["profile"] = _needed(profiles, "profiles")
            if any(step.node.op.startswith("profile_") and step.node.seconds for step in self.plan.steps):
                table.require(naming.time)
            self._profiles = logs.profile_log(table, naming, needed["profile"])

        table = self._requests
        users, owners = columns.users(table, table.require(naming.user), may_be_empty=True)
        nows_us = naming.times_us(table, is_requests=True)
        fields = {name: table.require(name) for name in needed["request"]}
        self._fields, starts = logs.encoded(table, "request", fields, nows_us, MISSING)
        self._fields.flags.writeable = False
        spans = [log.spans(users, owners, nows_us) for log in (self._events, self._profiles)]
        stops = np.append(starts, len(self._fields))[1:]
        self._described = np.column_stack([nows_us, np.ones_like(nows_us), *spans, starts, stops])

    def __len__(self) -> int:
        return len(self._described)

    def values(self, start: int = 0, stop: int | None = None) -> Batch:
        """The arrays that `Reader.read_many` gives, with a row for each of these requests."""
        rows = (self._events.words, self._profiles.words, self._fields)
        return Batch(self.plan, *self.plan.run(self._described[start:stop], *rows, self._threads), {})

    def batches(self) -> Iterator[tuple[int, Batch]]:
        """All the requests in order, some 64 MB at a time, each batch with its first row."""
        size = min(max(_WORDS_A_BATCH // (len(self.plan.linked.program.sources) + 1), 1), 1 << 16)
        for start in range(0, max(len(self), 1), size):
            yield start, self.values(start, start + size)

    def texts_in_numbers(self) -> Iterator[str]:
        """The first cell that holds text, in each column that is read as a number. A test of it is false."""
        numbers = (step.node for step in self.plan.steps if step.kind == "number")
        for op, field in dict.fromkeys((node.op, node.field) for node in numbers if node.field):
            table = self._tables[op.partition("_")[0]]
            yield from columns.first_text(table, table.require(field))

    def table(self, start: int = 0, batch: Batch | None = None) -> pa.Table:
        """The requests' own columns, then one for each feature, with nulls where it is missing.

        A column that has a feature's name is renamed `request.NAME`.
        """
        batch = self.values(start) if batch is None else batch
        given = self._requests.data.slice(start, len(batch))
        names = [f"request.{name}" if name in self.plan.positions else name for name in given.column_names]
        arrays = [*given.columns, *(_array(batch[name]) for name in self.plan.names)]
        versions = {f"mirach.feature.{name}": version for name, version in self.plan.versions.items()}
        return pa.table(arrays, names + self.plan.names, metadata=versions)


def _needed(source: Source | None, role: str) -> Table:
    if source is None:
        raise InvalidInput(f"these features read {role}, and no log of {role} was given")
    return Table(source, role)


def _array(values: np.ndarray) -> pa.Array:
    flat = values.ravel()
    array = pa.array(flat, mask=np.isnan(flat) if flat.dtype == np.float64 else flat == MISSING)
    return array if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(array, values.shape[1])
