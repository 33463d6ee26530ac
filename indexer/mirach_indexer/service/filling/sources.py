"""Whether a partition can go on in the sorted topic, or must first be filled from another generation."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka.admin import OffsetSpec

from mirach_protocol.errors import InvalidInput
from mirach_protocol.log.entries import Progress
from mirach_protocol.log.surveys import Missing, Surveyor, offsets_at
from mirach_protocol.log.tails import Tail
from mirach_protocol.log.topics import Topics


class Surveyors(NamedTuple):
    campaigns: Surveyor
    sorted: Surveyor
    log: Surveyor


class Sources:
    """As things stand when it is made."""

    def __init__(self, topics: Topics, surveyors: Surveyors) -> None:
        self._topics, self._admin = topics, surveyors.log.admin
        self._campaigns_id, self._sorted_id = (each.first.topic_id for each in surveyors[:2])
        self._campaigns_starts, self._sorted_starts = (
            offsets_at(OffsetSpec.earliest(), self._admin, each.topic, each.latest().ends)
            for each in surveyors[:2]
        )

    def choose(self, own: Mapping[int, Progress], accept_partial: bool) -> dict[int, Topics]:
        """The source for each partition that needs one. Raises InvalidInput if one has no way on."""
        doubtful = {at: each for at, each in own.items() if not self._is_sure(at, each)}
        others = self._other_progresses() if doubtful else []
        chosen = {}
        for at, progress in doubtful.items():
            usable = [(each[at], log) for log, each in others if at in each and self.can_go_on(at, each[at])]
            best = max(
                usable, key=lambda pair: (self._is_sure(at, pair[0]), pair[0].complete_s), default=None
            )
            is_stuck = not self.can_go_on(at, progress)
            if best and (is_stuck or progress.is_new or best[0].complete_s > progress.complete_s):
                chosen[at] = best[1]
            elif progress.is_new and not accept_partial and (lost := sum(self._campaigns_starts.values())):
                raise self._partial(lost)
            elif is_stuck:
                raise self._unfilled(at) if progress.is_partial else self.truncated(at)
        return chosen

    def can_go_on(self, partition: int, progress: Progress) -> bool:
        offset = progress.sorted_place.offset if progress.sorted_id == self._sorted_id else 0
        return not progress.is_partial and self._sorted_starts[partition] <= offset

    def truncated(self, partition: int) -> InvalidInput:
        topics = self._topics
        return InvalidInput(
            f"partition {partition} of topic {topics.sorted} was truncated, and the index log needs what it "
            f"lost; delete that topic, and indexers will read {topics.campaigns} again; "
            "if that has lost records too, publish every ad and campaign again"
        )

    def _is_sure(self, partition: int, progress: Progress) -> bool:
        """A sorted topic that was created again has only what the campaign topic still held."""
        reached = progress.offsets()
        return self.can_go_on(partition, progress) and (
            progress.sorted_id == self._sorted_id
            or (
                progress.campaigns_id == self._campaigns_id
                and all(reached.get(source, 0) >= start for source, start in self._campaigns_starts.items())
            )
        )

    def _other_progresses(self) -> list[tuple[Topics, dict[int, Progress]]]:
        found = []
        for other in self._topics.other_generations(self._admin):
            with suppress(Missing), Tail(other, self._admin) as tail:
                if len(tail.log.ends) == len(self._sorted_starts):
                    found.append((other, tail.progresses))
        return found

    def _partial(self, lost: int) -> InvalidInput:
        return InvalidInput(
            f"the index log {self._topics.log} is new, and topic {self._topics.campaigns} no longer holds "
            f"its first records ({lost:,} of them), so the index could lack ads, campaigns and pauses; start "
            "once with --accept-partial, and publish every ad and campaign again before it takes searches"
        )

    def _unfilled(self, partition: int) -> InvalidInput:
        return InvalidInput(
            f"partition {partition} of the index log {self._topics.log} is half filled, and no other "
            "generation has it whole and recent; delete that topic to start afresh"
        )
