"""Runs a model's ad tower over encoded rows, and again over the ads whose delivery context changes.

An ad's *content* is the slow part of the tower's work, which no delivery changes: a digest of the features
that it was read from, and then the model's float32s. Whoever stores ads keeps it, and their contexts.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import Any, Protocol

import numpy as np

from mirach_indexer.encoder import Encoded, refusing
from mirach_indexer.fields import unpack
from mirach_protocol.errors import InvalidInput, InvalidSpec
from mirach_protocol.quantise import quantise
from mirach_protocol.replies import Rejection
from mirach_protocol.rows import REJECT, UPSERT, AdRows, VectorRows
from mirach_protocol.spec import Spec

FEWEST_TIMED = 32
_DIGEST_BYTES = 12
_NOT_FINITE = "features: the model gives NaN or infinity for them"


class Model(Protocol):
    """As `mirach_model.bundle.load_model` gives it."""

    @property
    def name(self) -> str: ...
    @property
    def dim(self) -> int: ...
    def check_features(self, features: Any, /) -> object: ...
    def check_context(self, context: Any, /) -> object: ...
    def read_ads(self, ids: Any, features: Any, /) -> np.ndarray: ...
    def encode_ads(self, content: np.ndarray, contexts: Any, /) -> tuple[np.ndarray, np.ndarray]: ...


@dataclass
class Inputs:
    """The tower's inputs, by ad id. Among changes, empty bytes remove one."""

    contents: dict[int, bytes] = field(default_factory=dict)
    contexts: dict[int, bytes] = field(default_factory=dict)

    def take(self, changes: "Inputs") -> None:
        for held, changed in ((self.contents, changes.contents), (self.contexts, changes.contexts)):
            for number, value in changed.items():
                keep(held, number, value)

    def copy_from(self, other: "Inputs", number: int) -> None:
        keep(self.contents, number, other.contents.get(number, b""))
        keep(self.contexts, number, other.contexts.get(number, b""))


def keep(held: dict[int, bytes], number: int, value: bytes) -> None:
    if value:
        held[number] = value
    else:
        held.pop(number, None)


def check_dim(spec: Spec, model: Model) -> None:
    if spec.dim != model.dim:
        raise InvalidSpec(f"dim: the spec says {spec.dim}, and model {model.name} gives {model.dim}")


class Tower:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.ads_a_second = 256  # that it has lately read

    def complete(self, batch: Encoded, known: Mapping[int, bytes]) -> Encoded:
        """Gives ads their contents, and the vectors of no context. It rejects what the model cannot read."""
        rows, reasons, contents = batch.rows, dict[int, str](), []
        if rows.ads:
            chosen = np.flatnonzero(rows.ads.heads["action"] == UPSERT).tolist()
            ids = rows.ads.heads["id"].tolist()
            read, errors = self.read({at: (ids[at], batch.features[at]) for at in chosen}, known)
            ads, not_finite = self._encoded(rows.ads, read)
            errors |= dict.fromkeys(not_finite, _NOT_FINITE)
            contents = [read.get(at, b"") for at in range(len(ids))]
            ads = replace(ads, heads=refusing(ads.heads, errors))
            rows = replace(rows, ads=ads, reasons=(rows.reasons or {}) | errors)
            reasons |= {batch.positions["ad"][at]: reason for at, reason in errors.items()}
        if rows.deliveries is not None:
            errors = {at: why for at, each in enumerate(batch.contexts) if (why := self.objection(each))}
            rows = replace(rows, deliveries=(deliveries := rows.deliveries.copy()))
            deliveries["action"][list(errors)] = REJECT
            reasons |= {batch.positions["delivery"][at]: reason for at, reason in errors.items()}
        rejected = [*batch.rejected, *(Rejection(*pair) for pair in reasons.items())]
        rejected.sort(key=lambda each: each.position)
        return batch._replace(rows=rows, rejected=rejected, contents=contents)

    def read(
        self, ads: Mapping[int, tuple[int, bytes]], known: Mapping[int, bytes]
    ) -> tuple[dict[int, bytes], dict[int, str]]:
        """For each id and its features, a content or a reason. A `known` content is not read again."""
        contents, errors, new = {}, {}, []
        for at, (number, packed) in ads.items():
            digest = blake2b(packed, digest_size=_DIGEST_BYTES).digest()
            if (content := known.get(number, b"")).startswith(digest):
                contents[at] = content
                continue
            try:
                self.model.check_features(features := unpack(packed))
                new.append((at, digest, number, features))
            except InvalidInput as error:
                errors[at] = str(error)
        if new:
            places, digests, ids, all_features = zip(*new, strict=True)
            began_s = time.perf_counter()
            matrix = np.asarray(self.model.read_ads(list(ids), list(all_features)), np.float32)
            if len(new) >= FEWEST_TIMED:
                self.ads_a_second = int(len(new) / (time.perf_counter() - began_s))
            contents |= {at: a + b.tobytes() for at, a, b in zip(places, digests, matrix, strict=True)}
        return contents, errors

    def objection(self, context: bytes) -> str:
        try:
            if context:
                self.model.check_context(unpack(context))
        except InvalidInput as error:
            return str(error)
        return ""

    def revise(self, held: Inputs, changes: Inputs) -> VectorRows | None:
        """The vectors that the changes give to ads, where those are not the ones from `complete`."""
        ids = [number for number in changes.contents if number in held.contexts]
        ids = [
            number
            for number in dict.fromkeys([*ids, *changes.contexts])
            if changes.contents.get(number, held.contents.get(number))
        ]
        if not ids:
            return None
        contents = [changes.contents.get(number) or held.contents[number] for number in ids]
        contexts = [changes.contexts.get(number, held.contexts.get(number, b"")) for number in ids]
        return self.vectors(ids, contents, contexts)

    def vectors(self, ids: Sequence[int], contents: Sequence[bytes], contexts: Sequence[bytes]) -> VectorRows:
        """A context that overflows the tower counts as none."""
        matrix = np.frombuffer(bytearray().join(contents), np.float32).reshape(len(ids), -1)
        matrix = np.ascontiguousarray(matrix[:, _DIGEST_BYTES // 4 :])
        vectors, biases = self.model.encode_ads(matrix, [unpack(each) if each else None for each in contexts])
        rows = VectorRows(np.array(ids, np.int64), *quantise(vectors)[:2], biases)
        if again := {at for at in rows.not_finite() if contexts[at]}:
            return self.vectors(ids, contents, [each * (at not in again) for at, each in enumerate(contexts)])
        return rows

    def _encoded(self, ads: AdRows, contents: dict[int, bytes]) -> tuple[AdRows, list[int]]:
        heads, chosen = ads.heads.copy(), list(contents)
        vectors, peaks = np.zeros((len(ads), self.model.dim), np.int8), np.zeros(len(ads), np.float32)
        not_finite = []
        if chosen:
            new = self.vectors(chosen, list(contents.values()), [b""] * len(chosen))
            vectors[chosen], peaks[chosen], heads["bias"][chosen] = new.vectors, new.peaks, new.biases
            not_finite = [chosen[at] for at in new.not_finite()]
        return replace(ads, heads=heads, vectors=vectors, peaks=peaks), not_finite
