"""What a partition of the index log holds. Compaction keeps the last entry under each key.

    TYPE/ID            Row       the thing's whole state; the header `record` holds the JSON that it came from
    rejected/TYPE/ID   Row       its latest record was rejected, and perhaps stopped it
    schema             Schema    the names that rows may use; it comes before the rows that need it
    progress           Progress  ends each transaction

The writer has already judged versions, so a reader applies each thing's rows in order. With a model, a
delivery's row may carry its ad's new vector, and nothing else of that ad.
"""

from typing import NamedTuple, Self

import msgspec

from mirach_protocol import rows
from mirach_protocol.errors import InvalidInput
from mirach_protocol.log.reader import Place
from mirach_protocol.log.sealing import unseal
from mirach_protocol.log.things import Thing, key_of, thing_of
from mirach_protocol.log.topics import REBUILD
from mirach_protocol.scalars import ABSENT
from mirach_protocol.spec import Spec, parse_spec

SCHEMA_KEY, PROGRESS_KEY, RECORD_HEADER = b"schema", b"progress", "record"
HEADS = {"ad": rows.AD, "campaign": rows.CAMPAIGN}
_REJECTED = b"rejected/"


class Row(msgspec.Struct, array_like=True, tag=0, gc=False):
    kind: str
    id: int
    version: int  # the thing's version after this row
    action: int  # of `mirach_protocol.rows`
    written_s: float = 0.0
    published_s: float = 0.0
    trace: str = ""
    reason: str = ""  # for STOP and REJECT
    # For an UPSERT of an ad or a campaign:
    head: bytes = b""  # one of HEADS
    targeting: bytes = b""
    labels: bytes = b""
    vector: bytes = b""
    peak: float = 0.0
    bias: float = 0.0  # in place of the head's
    # For writers: an ad's content, a delivery's context, or a rejected record that another model might take.
    memo: bytes = b""
    # If it is a campaign or one's ad, and may serve: whatever was published before this time comes first.
    turn_s: float = 0.0


class Schema(msgspec.Struct, array_like=True, tag=1):
    dim: int
    attributes: dict[str, str]
    labels: dict[str, str]
    retention_s: float  # the shortest time for which any writer has kept deletes

    @classmethod
    def of(cls, spec: Spec) -> Self:
        attributes, labels = (
            {name: kind.name.lower() for name, kind in names.items()}
            for names in (spec.attributes, spec.labels)
        )
        return cls(spec.dim, attributes, labels, float(spec.delete_retention_s))

    def widening(self, spec: Spec) -> Spec:
        """`spec` with these names too. Raises InvalidInput where the two disagree."""
        if spec.dim != self.dim:
            raise InvalidInput(f"the index log holds vectors of dim {self.dim}, and the spec says {spec.dim}")
        try:
            return spec.declaring(self.attributes, self.labels)
        except InvalidInput as error:
            raise InvalidInput(f"the index log has another type than the spec for {error}") from None

    def joined(self, other: "Schema") -> "Schema":
        spec = other.widening(self.widening(parse_spec({"dim": self.dim})))
        return msgspec.structs.replace(Schema.of(spec), retention_s=min(self.retention_s, other.retention_s))


class Mark(NamedTuple):
    """A partition of the campaign topic ended at or before `offset` at this time."""

    offset: int
    at_s: float


class Progress(msgspec.Struct, array_like=True, tag=2):
    """How much of its input this partition reflects."""

    log_id: str  # Kafka's id for the topic that its writer believed it was in
    partitions: int  # of the log, which the hash depends on
    model: str  # that made its vectors, if any
    is_partial: bool = False  # a fill is under way, and the rest says nothing
    sorted_id: str = ""
    sorted_place: Place = Place()
    campaigns_id: str = ""
    marks: dict[int, Mark] = {}  # by partition of the campaign topic: every record before its mark is in
    complete_s: float = 0.0  # every record published before this time is in
    # By "topic id/partition": the leader epoch and offset of its last record here. Earlier ones are repeats.
    origins: dict[str, tuple[int, int]] = {}

    @property
    def is_new(self) -> bool:
        return not (self.sorted_id or self.is_partial)

    def offsets(self) -> dict[int, int]:
        return {partition: mark.offset for partition, mark in self.marks.items()}

    def check(self, partitions: int, model: str | None) -> None:
        """Raises InvalidInput. None stands for any model."""
        if model not in (None, self.model):
            theirs, ours = (f"model {name}" if name else "no model" for name in (self.model, model))
            raise InvalidInput(
                f"the index log was written with {theirs}, and this process has {ours}; "
                "each model needs a --generation of its own"
            )
        if partitions != self.partitions:
            raise InvalidInput(
                f"the index log was written with {self.partitions} partitions and now has {partitions}; "
                f"their number cannot change, so {REBUILD}"
            )


class Erased(NamedTuple):
    """A Kafka tombstone: a delete that is past its retention, or a rejection that is over."""

    thing: Thing
    is_rejection: bool


class Unreadable(NamedTuple):
    key: bytes | None


Entry = Row | Schema | Progress | Erased
_decoder = msgspec.msgpack.Decoder(Row | Schema | Progress)


def key_for(entry: Entry) -> bytes:
    if isinstance(entry, Row):
        return _REJECTED * (entry.action >= rows.STOP) + key_of((entry.kind, entry.id))
    if isinstance(entry, Erased):
        return _REJECTED * entry.is_rejection + key_of(entry.thing)
    return SCHEMA_KEY if isinstance(entry, Schema) else PROGRESS_KEY


def read_entry(key: bytes | None, value: bytes | None) -> Entry | Unreadable:
    """A damaged row may have been a pause, so it reads as one."""
    if (entry := unseal(value, _decoder)) is not None:
        return entry
    if key is None or (thing := thing_of(key.removeprefix(_REJECTED))) is None:
        return Unreadable(key)
    if value is None:
        return Erased(thing, key.startswith(_REJECTED))
    return Row(*thing, ABSENT, rows.STOP, reason="its row in the index log is damaged; publish it again")
