"""The write side of an `Index`: records go into its shard, and a new model re-encodes them into another."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from mirach_indexer.encoder import BATCH_RECORDS, Encoded, Encoder
from mirach_indexer.tower import Inputs, Model, Tower, check_dim, keep
from mirach_kernels.backend import Backend
from mirach_node.shard import Shard
from mirach_node.store.contents import Judged
from mirach_node.store.interrupts import uninterrupted
from mirach_node.store.state import without_vectors
from mirach_protocol.errors import InvalidInput
from mirach_protocol.replies import ApplyReport, Rejection
from mirach_protocol.rows import Rows, VectorRows
from mirach_protocol.spec import Spec
from mirach_protocol.versions import Verdict


class Generation(NamedTuple):
    """A shard, and the model that encoded its ads."""

    shard: Shard
    model: Any


class Holdings:
    """Any number of threads may call it. A search reads `current` once, and so never mixes two models."""

    def __init__(self, spec: Spec, open_backend: Callable[[], Backend], model: Model | None = None) -> None:
        if model:
            check_dim(spec, model)
        self.current, self._open_backend = Generation(Shard(spec, open_backend()), model), open_backend
        self._encoder = Encoder(spec, "features" if model else "embedding")
        self._writing, self._swapping = threading.Lock(), threading.Lock()
        self._tower, self._inputs = Tower(model) if model else None, Inputs()
        self._features: dict[int, bytes] = {}  # for the next model
        self._orphans: OrderedDict[int, float] = OrderedDict()  # contexts without an ad, and when they expire

    def declare(self, attributes: Mapping[str, str] | None, labels: Mapping[str, str] | None) -> None:
        with self._writing:
            spec = self.current.shard.spec.declaring(attributes, labels)
            self.current.shard.declare(spec)
            self._encoder = Encoder(spec, self._encoder.takes)

    def apply(self, records: Iterable[object]) -> ApplyReport:
        return self._apply(self._encoder.encode(records))

    def apply_table(self, table: Any) -> ApplyReport:
        from mirach_indexer.columns import encode_table

        return self._apply(encode_table(self._encoder, table))

    def swap(self, model: Model, prepare: Callable[[Generation], object] = lambda _: None) -> None:
        """Raises InvalidInput, and changes nothing, unless the model can encode every ad.

        Searches never wait. Writers wait for the cheap part of the tower, and for `prepare`.
        """
        if self._tower is None:
            raise InvalidInput("this index has no model, so it keeps no features for another to encode")
        tower = Tower(model)
        with self._swapping:
            contents, _ = _read_all(tower, self._features.copy(), {})
            with self._writing:
                contents, reasons = _read_all(tower, self._features, contents)  # those that changed meanwhile
                _refuse(model, reasons)
                generation = Generation(self._copy(tower, contents), model)
                prepare(generation)
                with uninterrupted():
                    self._inputs = Inputs(contents, self._inputs.contexts)
                    self._tower, self.current = tower, generation

    def _apply(self, batches: Iterator[Encoded]) -> ApplyReport:
        report, position = ApplyReport(), 0
        for batch in batches:
            if self._tower:
                batch, applied = self._apply_modelled(batch)
            else:
                applied = self.current.shard.apply(batch.rows)
            report.applied += applied
            report.stale += batch.records - len(batch.rejected) - applied
            report.rejected += [Rejection(position + each.position, each.reason) for each in batch.rejected]
            position += batch.records
        return report

    def _apply_modelled(self, given: Encoded) -> tuple[Encoded, int]:
        while True:
            with self._writing:
                tower, inputs = self._tower, self._inputs
            assert tower
            batch = tower.complete(given, inputs.contents)  # the slow part holds up nobody
            with self._writing, uninterrupted():
                if tower is self._tower:
                    return batch, self._commit(tower, batch)

    def _commit(self, tower: Tower, batch: Encoded) -> int:
        changes, features = Inputs(), dict[int, bytes]()

        def revise(judged: Judged) -> VectorRows | None:
            if judged.ads and batch.rows.ads:
                changes.contents = _winners(batch.rows.ads.heads, judged.ads[0], batch.contents)
                features.update(_winners(batch.rows.ads.heads, judged.ads[0], batch.features))
            if judged.deliveries and batch.rows.deliveries is not None:
                changes.contexts = _winners(batch.rows.deliveries, judged.deliveries, batch.contexts)
            return tower.revise(self._usable(tower, features), changes)

        self._forget_orphans()
        applied = self.current.shard.apply(batch.rows, revise)
        self._inputs.take(changes)
        for number, packed in features.items():
            keep(self._features, number, packed)
        expires_s = time.time() + self.current.shard.spec.delete_retention_s
        for number in (*changes.contents, *changes.contexts):
            self._orphans.pop(number, None)
            if number in self._inputs.contexts and number not in self._features:
                self._orphans[number] = expires_s
        return applied

    def _usable(self, tower: Tower, ids: Iterable[int]) -> Inputs:
        """A context that an earlier model took may mean nothing to this one."""
        held = self._inputs.contexts
        contexts = {each: held[each] for each in ids if each in held and not tower.objection(held[each])}
        return Inputs(self._inputs.contents, contexts)

    def _forget_orphans(self) -> None:
        while self._orphans and next(iter(self._orphans.values())) <= time.time():
            del self._inputs.contexts[self._orphans.popitem(last=False)[0]]

    def _copy(self, tower: Tower, contents: dict[int, bytes]) -> Shard:
        old = self.current.shard
        shard = Shard(replace(old.spec, dim=tower.model.dim), self._open_backend())
        with old.snapshot() as arrays:
            shard.restore(without_vectors(arrays))
        for ids in _batches(contents):
            contexts = self._usable(tower, ids).contexts
            new = tower.vectors(ids, [contents[at] for at in ids], [contexts.get(at, b"") for at in ids])
            _refuse(tower.model, {ids[at]: "its vector is not finite" for at in new.not_finite()})
            shard.apply(Rows(vectors=new))
        return shard


def _winners(heads: np.ndarray, verdict: Verdict, values: Sequence[bytes]) -> dict[int, bytes]:
    ids = heads["id"].tolist()
    won = {ids[at]: values[at] for at in verdict.upserts.tolist()}
    return won | {ids[at]: b"" for at in verdict.deletes.tolist()}


def _read_all(
    tower: Tower, features: dict[int, bytes], known: dict[int, bytes]
) -> tuple[dict[int, bytes], dict[int, str]]:
    contents: dict[int, bytes] = {}
    reasons: dict[int, str] = {}
    for ids in _batches(features):
        read, errors = tower.read({number: (number, features[number]) for number in ids}, known)
        contents |= read
        reasons |= errors
    return contents, reasons


def _batches(ids: Iterable[int]) -> Iterator[list[int]]:
    remaining = iter(ids)
    return iter(lambda: list(islice(remaining, BATCH_RECORDS)), [])


def _refuse(model: Model, reasons: dict[int, str]) -> None:
    if reasons:
        number = min(reasons)
        raise InvalidInput(
            f"model {model.name} cannot encode {len(reasons):,} of the ads, such as ad {number}: "
            f"{reasons[number]}; correct or delete them first"
        )
