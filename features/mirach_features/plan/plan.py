"""A set of features, ready to run. It never changes: a release makes a new one."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np

from mirach_features.definition.config import to_config
from mirach_features.definition.feature import Definition, Feature
from mirach_features.definition.operations import Term
from mirach_features.kernel.run import run
from mirach_features.plan.graph import Graph
from mirach_features.plan.linker import link
from mirach_features.plan.values import Batch
from mirach_features.stores import blobs
from mirach_features.stores.records import request_row
from mirach_features.stores.store import EVENTS, PROFILE, Store, StoreError
from mirach_protocol.errors import InvalidInput


class Plan:
    """`roots` gives each feature's node. `unavailable` says why others that were asked for are not here."""

    def __init__(self, graph: Graph, roots: Mapping[str, int], unavailable: Mapping[str, str]) -> None:
        self.names = list(roots)
        self.unavailable = dict(unavailable)
        self._terms = graph.terms
        self._roots = np.fromiter(roots.values(), np.int64, len(roots))
        self.linked = link(graph, self._roots)
        self._prefixes = [EVENTS] * self.linked.reads_events + [PROFILE] * bool(self.linked.fields["profile"])
        self._buffers: deque[np.ndarray] = deque()

    @classmethod
    def of(cls, definitions: Iterable[Definition]) -> "Plan":
        """Exactly these features, in this order. Any fault raises."""
        graph, roots = Graph(), dict[str, int]()
        for definition in definitions:
            config = definition.compile() if isinstance(definition, Feature) else to_config(definition)
            root = graph.add(config)
            if roots.setdefault(config.name, root) != root:
                raise InvalidInput(f"{config.name}: two different features have this name")
        return cls(graph, roots, {})

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    @cached_property
    def columns(self) -> dict[str, int | slice]:
        """Where each feature is in a row of numbers followed by categories."""
        spans = zip(self.names, self.linked.starts.tolist(), self.linked.widths.tolist(), strict=True)
        return {
            name: slice(start, start + width) if self.root(name).node.op == "last" else start
            for name, start, width in spans
        }

    @cached_property
    def owners(self) -> np.ndarray:
        """For each word of a row, the position of its feature."""
        in_row = np.argsort(self.linked.starts)
        return np.repeat(in_row, self.linked.widths[in_row])

    @property
    def versions(self) -> dict[str, str]:
        return {name: self.root(name).id for name in self.names}

    @property
    def steps(self) -> list[Term]:
        """In running order."""
        return [self._terms[node] for node in self.linked.order.tolist()]

    def root(self, name: str) -> Term:
        return self._terms[self._roots[self.positions[name]]]

    def read(
        self,
        store: Store,
        users: Sequence[str | None],
        fields: Sequence[Mapping[str, Any] | None],
        nows_us: Sequence[int],
        timeout_s: float,
    ) -> Batch:
        """One fetch for all the requests. If it fails, they go on with the features that need no store."""
        keys = list({prefix + user: None for user in users if user for prefix in self._prefixes})
        spans: dict[str, tuple[int, int]] = {}
        errors: dict[str, str] = {}
        parts, at = [], 0
        try:
            for key, blob in zip(keys, store.fetch(keys, timeout_s) if keys else (), strict=True):
                try:
                    if blob is not None:
                        blobs.deleted_until_us(blob)
                        spans[key] = (at + blobs.HEADER_WORDS, at := at + len(blob) // 8)
                        parts.append(blob)
                except blobs.Unreadable as error:
                    errors[key.partition(":")[2]] = str(error)
        except StoreError as error:
            errors = dict.fromkeys(filter(None, users), str(error))

        requests, words, wanted = list[int](), list[int](), self.linked.fields["request"]
        for user, given, now_us in zip(users, fields, nows_us, strict=True):
            start = len(words)
            words += request_row(given, wanted) if given and wanted else ()
            stored = (
                *spans.get(f"{EVENTS}{user or ''}", (0, 0)),
                *spans.get(f"{PROFILE}{user or ''}", (0, 0)),
            )
            requests += (now_us, user not in errors, *stored, start, len(words))
        stored_rows, request_rows = np.frombuffer(b"".join(parts), np.int64), np.array(words, np.int64)
        request_rows.flags.writeable = False
        store_errors = {row: errors[user] for row, user in enumerate(users) if user and user in errors}
        described = np.array(requests, np.int64).reshape(-1, 8)
        return Batch(self, *self.run(described, stored_rows, stored_rows, request_rows), store_errors)

    def run(
        self,
        requests: np.ndarray,
        events: np.ndarray,
        profiles: np.ndarray,
        fields: np.ndarray,
        threads: int = 1,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Takes and gives what kernel/run.py describes, with rows read-only. None if nothing failed."""
        shape = (len(requests), len(self.linked.program.sources))
        out, failed = np.empty(shape, np.int64), np.zeros(shape, bool)

        def run_part(requests: np.ndarray, out: np.ndarray, failed: np.ndarray) -> bool:
            try:
                buffer = self._buffers.pop()
            except IndexError:
                buffer = np.zeros(self.linked.buffer_words, np.int64)
            has_failed = run(*self.linked.program, buffer, requests, events, profiles, fields, out, failed)
            self._buffers.append(buffer)
            return has_failed

        if threads == 1:
            return out, failed if run_part(requests, out, failed) else None
        with ThreadPoolExecutor(threads) as pool:
            parts = (np.array_split(array, 4 * threads) for array in (requests, out, failed))
            return out, failed if sum(pool.map(run_part, *parts)) else None
