"""A batch of the sorted topic: its records without the repeats, and each partition's new progress."""

import logging
import time
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from mirach_indexer.service.clock import TICK_S
from mirach_indexer.service.envelopes import Envelope, Heartbeat, Names, read_envelope
from mirach_indexer.service.judging.ledger import Ledger
from mirach_protocol.log.entries import Mark, Progress
from mirach_protocol.log.reader import place_after

_NEVER = Mark(0, 0.0)
_log = logging.getLogger("mirach.indexer")


class Arrival(msgspec.Struct, gc=False):
    partition: int  # of the log
    offset: int  # in the sorted topic
    envelope: Envelope
    value: bytes | None
    fault: str  # why it is rejected


def take_in(
    messages: Iterable[Any], ledgers: Mapping[int, Ledger], campaigns_id: str
) -> tuple[list[Arrival], dict[int, Progress], list[Names]]:
    announced: list[Names] = []
    arrivals: list[Arrival] = []
    progresses: dict[int, Progress] = {}
    last = {}
    for message in messages:
        partition = message.partition()
        if (progress := progresses.get(partition)) is None:
            old = ledgers[partition].progress
            progress = progresses[partition] = replace(old, marks=dict(old.marks), origins=dict(old.origins))
        last[partition] = message
        envelope = read_envelope(message.key())
        if envelope is None:
            _log.error(
                "skipping a foreign message at %s[%d]@%d", message.topic(), partition, message.offset()
            )
        elif isinstance(envelope, Names):
            announced += [envelope] * (envelope not in announced)
        elif envelope.sorted_id != progress.sorted_id:
            continue
        elif isinstance(envelope, Envelope):
            source, origin = (
                f"{envelope.campaigns_id}/{envelope.partition}",
                (envelope.epoch, envelope.offset),
            )
            if origin > progress.origins.get(source, (-1, -1)):
                progress.origins[source] = origin
                # Kafka took it after its partition's last heartbeat, which another sorter may have sent.
                beaten_s = max(progress.marks.get(envelope.partition, _NEVER).at_s, progress.complete_s)
                envelope.turn_s = max(envelope.turn_s, beaten_s + TICK_S)
                arrivals.append(
                    Arrival(partition, message.offset(), envelope, message.value(), envelope.fault)
                )
        elif envelope.campaigns_id == campaigns_id:
            _mark(progress, envelope)
    for partition, message in last.items():
        progresses[partition].sorted_place = place_after(message)
    return arrivals, progresses, announced


def _mark(progress: Progress, heartbeat: Heartbeat) -> None:
    if progress.campaigns_id != heartbeat.campaigns_id:
        progress.campaigns_id, progress.marks = heartbeat.campaigns_id, {}
    for source in range(heartbeat.partitions):
        known = progress.marks.setdefault(source, _NEVER)
        # An expelled sorter's late heartbeat does not turn time back, but a corrected clock does.
        if source in heartbeat.offsets and not heartbeat.at_s < known.at_s <= time.time():
            progress.marks[source] = Mark(heartbeat.offsets[source], heartbeat.at_s)
    progress.complete_s = min(mark.at_s for mark in progress.marks.values()) or progress.complete_s
