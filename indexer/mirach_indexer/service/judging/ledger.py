"""What a writer must know of one partition. It changes only by taking in committed entries."""

from collections import OrderedDict
from itertools import islice
from typing import NamedTuple

from mirach_indexer.tower import Inputs, keep
from mirach_protocol.log.entries import Entry, Erased, Progress, Row, Schema, Unreadable
from mirach_protocol.log.things import CAMPAIGNS, Thing
from mirach_protocol.records import SHAPES
from mirach_protocol.rows import DELETE, STOP, UPSERT
from mirach_protocol.scalars import ABSENT

_ERASED_AT_ONCE = 512


class Write(NamedTuple):
    partition: int
    entry: Entry
    record: bytes | None = None


class Ledger:
    def __init__(self, partition: int, progress: Progress) -> None:
        self.progress = progress
        self.schema: Schema | None = None
        self.versions: dict[str, dict[int, int]] = {kind: {} for kind in SHAPES}
        self.rejections: dict[Thing, bool] = {}  # for a thing's latest record: whether the thing was stopped
        self.unencoded: dict[int, bytes] = {}  # rejected records of ads, which another model might take
        self.inputs = Inputs()
        self._memos = {"ad": self.inputs.contents, "campaign": {}, "delivery": self.inputs.contexts}
        self._kind = "campaign" if partition == CAMPAIGNS else "ad"
        # The ids that have entries and yet do not exist, with the time of their last entry, oldest first.
        self._absent: OrderedDict[int, float] = OrderedDict()

    def take(self, entry: Entry | Unreadable) -> None:
        if isinstance(entry, Row):
            self._take_row(entry)
        elif isinstance(entry, Progress):
            self.progress = entry
        elif isinstance(entry, Schema):
            self.schema = entry
        elif isinstance(entry, Erased):
            kind, number = entry.thing
            if entry.is_rejection:
                self.rejections.pop(entry.thing, None)
                if kind == "ad":
                    self.unencoded.pop(number, None)
                return
            self.versions[kind].pop(number, None)
            self._memos[kind].pop(number, None)
            if kind == self._kind:
                self._absent.pop(number, None)

    def has(self, thing: Thing) -> bool:
        """Whether such an ad or campaign exists."""
        return (
            thing[0] == self._kind and thing[1] in self.versions[self._kind] and thing[1] not in self._absent
        )

    def standing(self) -> set[Erased]:
        """What would remove each ad, campaign, delivery and rejection."""
        things = [(self._kind, number) for number in self.versions[self._kind].keys() - self._absent.keys()]
        things += [("delivery", number) for number in self.versions["delivery"]]
        return {Erased(thing, False) for thing in things} | {Erased(each, True) for each in self.rejections}

    def expired(self, retention_s: float) -> dict[int, list[Erased]]:
        """By id. Time is the input's, so an old record that waited in a backlog still finds its delete."""
        expired = {}
        for number, written_s in islice(self._absent.items(), _ERASED_AT_ONCE):
            if written_s + retention_s > self.progress.complete_s:
                break
            things = ("delivery", number), (self._kind, number)
            erased = [Erased(thing, True) for thing in things if thing in self.rejections]
            erased += [Erased(things[0], False)] * (number in self.versions["delivery"])
            expired[number] = [*erased, Erased(things[1], False)]
        return expired

    def _take_row(self, row: Row) -> None:
        if row.kind == self._kind and row.action == UPSERT:
            self._absent.pop(row.id, None)
        elif (
            (row.kind == self._kind and row.action == DELETE)
            or row.id in self._absent
            or row.id not in self.versions[self._kind]
        ):
            self._absent[row.id] = row.written_s
            self._absent.move_to_end(row.id)
        if row.version != ABSENT or row.id not in self.versions[row.kind]:
            self.versions[row.kind][row.id] = row.version
        if row.action >= STOP:
            self.rejections[row.kind, row.id] = row.action == STOP
            if row.kind == "ad":
                keep(self.unencoded, row.id, row.memo)
        elif row.memo or self._memos[row.kind]:
            keep(self._memos[row.kind], row.id, row.memo)
