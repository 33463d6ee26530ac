"""Which part of which log a shard's contents reflect."""

import time

import msgspec

from mirach_protocol.log.entries import Progress, Row, Schema
from mirach_protocol.log.reader import Place
from mirach_protocol.log.surveys import Survey


class Bookmark(msgspec.Struct):
    log_id: str
    partitions: int  # of the whole log
    places: dict[int, Place]
    checked_s: float  # the shard holds nothing that the log had deleted by this time
    schema: Schema | None = None
    progresses: dict[int, Progress] = {}
    waiting: list[Row] = []  # read, and yet to have their turn

    def objection(self, log: Survey, partitions: list[int], tombstones_s: float) -> str | None:
        """Why reading on from here would not give the log's state. Kafka keeps tombstones `tombstones_s`."""
        if self.log_id != log.topic_id:
            return "it is of another index log"
        if self.partitions != len(log.ends) or sorted(self.places) != partitions:
            return "it is of other partitions"
        if time.time() - self.checked_s > tombstones_s + (self.schema.retention_s if self.schema else 0):
            return "it is so old that the log may have forgotten deletes since"
        return None
