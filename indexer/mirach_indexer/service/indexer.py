"""One indexer process: a sorter and a writer, started afresh after any trouble with Kafka."""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack

from confluent_kafka import KafkaException
from msgspec.structs import replace

from mirach_indexer.service.envelopes import Names
from mirach_indexer.service.filling.sources import Surveyors
from mirach_indexer.service.judging.encoding import Encoding
from mirach_indexer.service.sorter import Sorter
from mirach_indexer.service.writing.writer import Writer
from mirach_indexer.tower import Model
from mirach_protocol.kafka import cause_of
from mirach_protocol.log.entries import Schema
from mirach_protocol.log.surveys import Missing, Replaced, Surveyor
from mirach_protocol.log.tails import Tail
from mirach_protocol.log.topics import Topics
from mirach_protocol.spec import Spec

HEARTBEAT_S = 0.25
_log = logging.getLogger("mirach.indexer")


class Indexer:
    """`session_s`: how long the others wait for a silent indexer before they take its partitions.

    `accept_partial`: start a new log even if it would lack ads, as when their records have expired.
    `on_ready` hears whether it writes all of its partitions, whenever that changes.
    """

    def __init__(
        self,
        spec: Spec,
        topics: Topics,
        ad_partitions: int | None = None,
        session_s: float = 10,
        accept_partial: bool = False,
        model: Model | None = None,
        on_ready: Callable[[bool], None] = lambda _: None,
    ) -> None:
        if model:
            spec = replace(spec, dim=model.dim)
        self._spec, self._model, self._topics, self._session_s = spec, model, topics, session_s
        self._ad_partitions, self._accept_partial, self._on_ready = ad_partitions, accept_partial, on_ready
        self._first_log_id = ""
        self._is_ready = self._has_worked = False
        self._stopping = threading.Event()

    def run(self, connect_s: float = math.inf) -> None:
        """Until `stop`. Raises InvalidInput for what only a person can mend.

        Raises ConnectionError if Kafka has not worked after `connect_s`. Once it has, it is waited for.
        """
        deadline_s = time.monotonic() + connect_s
        while not self._stopping.is_set():
            try:
                self._topics.create(self._ad_partitions)
                self._run_stages()
            except (KafkaException, ConnectionError, Replaced) as error:
                if not self._has_worked and time.monotonic() > deadline_s:
                    raise ConnectionError(cause_of(error)) from None
                _log.warning("%s; starting again", cause_of(error))
                self._stopping.wait(0.5)

    def stop(self) -> None:
        self._stopping.set()

    def _run_stages(self) -> None:
        topics, ending = self._topics, threading.Event()
        with ExitStack() as stack:
            intervals_s = {topics.campaigns: HEARTBEAT_S, topics.sorted: 1, topics.log: 1}
            campaigns, sorted_, log, rejected, replicas = (
                stack.enter_context(Surveyor(topics.cluster, topic, intervals_s.get(topic, 2)))
                for topic in (*intervals_s, topics.rejected, topics.replicas)
            )
            self._check_model(log)
            self._first_log_id = self._first_log_id or log.first.topic_id
            accept_partial = self._accept_partial and log.first.topic_id == self._first_log_id
            sorter = Sorter(topics, campaigns, sorted_.first, self._session_s, ending)
            schema = Schema.of(self._spec)
            sorter.announce(Names(schema.attributes, schema.labels))
            surveyors, encoding = Surveyors(campaigns, sorted_, log), Encoding(self._spec, self._model)
            writer = Writer(encoding, topics, surveyors, self._session_s, accept_partial, ending)
            # The sorter works for every generation, so a fill must not slow it, nor a refusal unsettle it.
            is_alone = not topics.other_generations(log.admin)
            pool = stack.enter_context(ThreadPoolExecutor(2, "indexer"))
            for surveyor in (*surveyors, rejected, replicas):
                stack.callback(surveyor.stop)  # so that they wait out a dead broker together
            stack.callback(ending.set)
            stack.callback(self._set_ready, False)
            stages = [pool.submit(writer.run)]
            while not self._stopping.is_set():
                if len(stages) == 1 and (is_alone or writer.is_ready):
                    stages.append(pool.submit(sorter.run))
                for stage in wait(stages, 0.1, FIRST_COMPLETED).done:
                    return stage.result()
                self._has_worked |= writer.has_joined
                self._set_ready(writer.is_ready and not log.fault)
                if isinstance(replicas.fault, Missing):  # no stage uses it, so they go on
                    topics.create_replicas(replicas.admin)
                for surveyor in (*surveyors, rejected):
                    surveyor.latest()
                    if isinstance(surveyor.fault, Missing):
                        raise surveyor.fault

    def _check_model(self, log: Surveyor) -> None:
        """Before it takes partitions from the log's own indexers."""
        if any(log.first.ends.values()) and not self._has_worked:
            with Tail(self._topics, log.admin) as tail:
                for progress in tail.progresses.values():
                    progress.check(len(tail.log.ends), self._model.name if self._model else "")

    def _set_ready(self, is_ready: bool) -> None:
        if is_ready != self._is_ready:
            self._is_ready = is_ready
            self._on_ready(is_ready)
