"""One indexer process: a sorter and a writer, started afresh after any trouble with Kafka."""

import logging
import threading
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack

from confluent_kafka import KafkaException

from mirach_indexer.service.sorter import Sorter
from mirach_indexer.service.writer import Writer
from mirach_protocol.log.surveys import Missing, Replaced, Surveyor
from mirach_protocol.log.topics import Topics
from mirach_protocol.spec import Spec

HEARTBEAT_S = 0.25
_log = logging.getLogger("mirach.indexer")


class Indexer:
    """`session_s`: how long the others wait for a silent indexer before they take its partitions.

    `accept_partial`: start a new log even if the campaign topic has lost its first records.
    """

    def __init__(
        self,
        spec: Spec,
        topics: Topics,
        ad_partitions: int | None = None,
        session_s: float = 10,
        accept_partial: bool = False,
    ) -> None:
        self._spec, self._topics, self._session_s = spec, topics, session_s
        self._ad_partitions, self._accept_partial = ad_partitions, accept_partial
        self._stopping = threading.Event()

    def run(self) -> None:
        """Until `stop`. Raises InvalidInput for what only a person can mend."""
        while not self._stopping.is_set():
            try:
                self._topics.create(self._ad_partitions, self._accept_partial)
                self._run_stages()
            except (KafkaException, ConnectionError, Replaced) as error:
                cause = error.args[0].str() if isinstance(error, KafkaException) else error
                _log.warning("%s; starting again", cause)
                self._stopping.wait(0.5)

    def stop(self) -> None:
        self._stopping.set()

    def _run_stages(self) -> None:
        topics, ending = self._topics, threading.Event()
        with ExitStack() as stack:
            campaigns, sorted_, log = (
                stack.enter_context(Surveyor(topics.cluster, *watched))
                for watched in ((topics.campaigns, HEARTBEAT_S), (topics.sorted, 1), (topics.log, 1))
            )
            rejected, replicas = (
                stack.enter_context(Surveyor(topics.cluster, topic, 2))
                for topic in (topics.rejected, topics.replicas)
            )
            sorter = Sorter(topics, campaigns, sorted_.first, self._session_s, ending)
            writer = Writer(self._spec, topics, (campaigns, sorted_, log), self._session_s, ending)
            pool = stack.enter_context(ThreadPoolExecutor(2, "indexer"))
            stack.callback(ending.set)
            stages = [pool.submit(sorter.run), pool.submit(writer.run)]
            while not self._stopping.is_set():
                for stage in wait(stages, 0.1, FIRST_COMPLETED).done:
                    return stage.result()
                if any(log.latest().ends.values()):
                    self._accept_partial = False  # it was given for this log, not for the next
                if isinstance(replicas.fault, Missing):  # no stage uses it, so they go on
                    topics.create_replicas(replicas.admin)
                for surveyor in (campaigns, sorted_, log, rejected):
                    surveyor.latest()
                    if isinstance(surveyor.fault, Missing):
                        raise surveyor.fault
