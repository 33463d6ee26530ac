"""A batch of the sorted topic, opened: its records without the repeats, and each partition's new progress."""

import logging
import time
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from mirach_indexer.service.envelopes import Envelope, Heartbeat, read_envelope
from mirach_indexer.service.ledger import Ledger
from mirach_indexer.service.messages import read_message
from mirach_protocol.log.entries import Mark, Progress
from mirach_protocol.log.things import Thing, partition_of

_NEVER = Mark(0, 0.0)
_log = logging.getLogger("mirach.indexer")


class Arrival(msgspec.Struct, gc=False):
    partition: int  # of the log
    envelope: Envelope
    value: bytes | None
    thing: Thing | None
    record: dict[str, Any]
    fault: str  # why it is rejected


def take_in(
    messages: Iterable[Any], ledgers: Mapping[int, Ledger], campaigns_id: str
) -> tuple[list[Arrival], dict[int, Progress]]:
    arrivals: list[Arrival] = []
    progresses: dict[int, Progress] = {}
    for message in messages:
        partition = message.partition()
        if (progress := progresses.get(partition)) is None:
            old = ledgers[partition].progress
            progress = progresses[partition] = replace(old, marks=dict(old.marks), origins=dict(old.origins))
        progress.sorted_offset = message.offset() + 1
        envelope = read_envelope(message.key())
        if isinstance(envelope, Envelope):
            source, origin = (
                f"{envelope.campaigns_id}/{envelope.partition}",
                (envelope.epoch, envelope.offset),
            )
            if origin > progress.origins.get(source, (-1, -1)):
                progress.origins[source] = origin
                arrivals.append(_arrival(partition, progress.partitions, envelope, message.value()))
        elif envelope is None:
            _log.error(
                "skipping a foreign message at %s[%d]@%d", message.topic(), partition, message.offset()
            )
        elif envelope.campaigns_id == campaigns_id:
            _mark(progress, envelope)
    return arrivals, progresses


def _arrival(partition: int, partitions: int, envelope: Envelope, value: bytes | None) -> Arrival:
    thing, record, fault = read_message(envelope.key, value)
    if thing and partition_of(thing, partitions) != partition:
        # The sorter found an id in what is unreadable as a whole. Only its own writer may touch a key.
        thing, fault = None, fault or "its id cannot be read"
    return Arrival(partition, envelope, value, thing, record, envelope.fault or fault)


def _mark(progress: Progress, heartbeat: Heartbeat) -> None:
    if progress.campaigns_id != heartbeat.campaigns_id:
        progress.campaigns_id, progress.marks = heartbeat.campaigns_id, {}
    for source in range(heartbeat.partitions):
        known = progress.marks.setdefault(source, _NEVER)
        # An expelled sorter's late heartbeat does not turn time back, but a corrected clock does.
        if source in heartbeat.offsets and not heartbeat.at_s < known.at_s <= time.time():
            progress.marks[source] = Mark(heartbeat.offsets[source], heartbeat.at_s)
    progress.complete_s = min(mark.at_s for mark in progress.marks.values()) or progress.complete_s
