"""Where a topic ended at a known time. A reader that has passed those ends has seen all that came before."""

import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from mirach_protocol.kafka import Cluster, is_lasting

_TIMEOUT_S = 3
_REMEMBERED = 4096


class Survey(NamedTuple):
    at_s: float
    topic_id: str  # a topic that is created again has another
    ends: dict[int, int]  # open transactions count, so a reader passes these only once they have ended

    def lag(self, positions: Mapping[int, int]) -> int:
        return sum(max(0, self.ends.get(partition, 0) - offset) for partition, offset in positions.items())


class Replaced(Exception):
    """A topic was created again, so offsets and whatever was built from them are void."""


class Missing(ConnectionError):
    """A topic does not exist, as far as the broker that was asked knows."""


def survey(admin: AdminClient, topic: str) -> Survey:
    """Raises ConnectionError."""
    at_s = time.time()
    try:
        found = admin.describe_topics(TopicCollection([topic]), request_timeout=_TIMEOUT_S)[topic].result()
        partitions = [partition.id for partition in found.partitions]
        return Survey(at_s, str(found.topic_id), offsets_at(OffsetSpec.latest(), admin, topic, partitions))
    except KafkaException as error:
        if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise Missing(f"topic {topic} does not exist; `mirach indexer` creates it") from None
        verb = "refuses access to" if is_lasting(error.args[0]) else "does not answer for"
        raise ConnectionError(f"Kafka {verb} topic {topic}: {error.args[0].str()}") from None
    finally:
        admin.poll(0)  # hands over the client's log lines


def offsets_at(
    spec: OffsetSpec,
    admin: AdminClient,
    topic: str,
    partitions: Iterable[int],
    isolation: IsolationLevel = IsolationLevel.READ_UNCOMMITTED,
) -> dict[int, int]:
    found = admin.list_offsets(
        {TopicPartition(topic, partition): spec for partition in partitions},
        isolation_level=isolation,
        request_timeout=_TIMEOUT_S,
    )
    return {at.partition: each.result().offset for at, each in found.items()}


class Surveyor:
    """Surveys a topic again and again on a thread of its own, inside a `with` block."""

    def __init__(self, cluster: Cluster, topic: str, interval_s: float) -> None:
        self._cluster, self._faults = cluster, list[KafkaError]()
        self.topic, self.admin, self._interval_s = topic, cluster.admin(self._faults), interval_s
        self.first = self._survey()
        self.fault: ConnectionError | None = None  # why the last attempt failed
        self._surveys = deque([self.first], _REMEMBERED)
        self._wake, self._stopping = threading.Event(), False
        self._thread = threading.Thread(target=self._run, name=f"survey-{topic}", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._thread.join()

    def stop(self) -> None:
        """Begins no more surveys. One that is under way may take seconds."""
        self._stopping = True
        self._wake.set()

    def hurry(self) -> None:
        self._wake.set()

    def latest(self) -> Survey:
        """Raises Replaced."""
        return self._checked(self._surveys[-1])

    def confirm(self) -> Survey:
        """One taken now. Raises ConnectionError or Replaced."""
        return self._checked(self._survey())

    def passed(self, positions: Mapping[int, int]) -> Survey | None:
        """The newest survey whose ends these positions have reached."""
        for each in reversed(self._surveys.copy()):
            if each.topic_id == self.first.topic_id and positions.keys() <= each.ends.keys():
                if not each.lag(positions):
                    return each
        return None

    def _survey(self) -> Survey:
        try:
            taken = survey(self.admin, self.topic)
        except ConnectionError as error:
            if (faults := self._faults.copy()) and not isinstance(error, Missing):
                raise self._cluster.unreachable(faults[0]) from None
            raise
        self._faults.clear()
        return taken

    def _checked(self, taken: Survey) -> Survey:
        if taken.topic_id != self.first.topic_id:
            raise Replaced(f"topic {self.topic} was deleted and created again")
        return taken

    def _run(self) -> None:
        while True:
            self._wake.wait(self._interval_s)
            self._wake.clear()
            if self._stopping:
                return
            try:
                self._surveys.append(self._survey())
                self.fault = None
            except ConnectionError as error:
                self.fault = error
