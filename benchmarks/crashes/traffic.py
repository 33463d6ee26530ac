"""Producers that never stop, and the list of what Kafka has acknowledged to them.

Things with even ids keep to one partition, and anything goes. Those with odd ids are scattered over
partitions, which leaves their order open, so each of their records has a version of its own.
Ids drift upwards, so that later records do not paper over a lost one.
"""

import json
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from mirach_protocol.log.topics import Topics
from tests.oracle import World

_PARTITIONS = 3
_TICK_S, _PER_TICK = 0.01, 3
_RECORDS_PER_ID = 25
_GARBAGE = [b"", b"{", b"null", b"[]", b"\xff\xfe\0", b'{"id": -1}', b'{"id": 2, "deleted": tru']


class Traffic:
    def __init__(self, topics: Topics, world: World) -> None:
        self.records: list[dict] = []
        self._topics, self._world, self._failures = topics, world, []
        world.ads = 40
        self._producer = topics.cluster.producer({"message.timeout.ms": 0, "log_level": 0})
        self._turn, self._stopping = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Inside, all of `records` is acknowledged."""
        with self._turn:
            assert self._producer.flush(120) == 0 and not self._failures and self._thread.is_alive()
            yield

    def duplicate(self) -> None:
        with self._turn:
            for record in self.records[-100:]:
                self._send(record)

    def reorder(self) -> None:
        with self._turn:
            for record in reversed([self._record(at) for at in range(100)]):
                self._send(record)

    def malform(self) -> None:
        with self._turn:
            for value in _GARBAGE:
                self._produce(value, None, self._world.randrange(_PARTITIONS))
            for _ in range(50):
                self._send(self._spoilt(self._record()))

    def abort(self) -> None:
        """Had these counted, they would win over every later record."""
        producer = self._topics.cluster.producer({"transactional.id": uuid.uuid4().hex})
        producer.init_transactions(60)
        producer.list_topics(self._topics.campaigns, 60)
        producer.begin_transaction()
        for record in self.records[-50:]:
            producer.produce(self._topics.campaigns, json.dumps(record | {"version": 2**62, "deleted": True}))
        producer.flush(60)
        producer.abort_transaction(60)

    def _run(self) -> None:
        while not self._stopping.wait(_TICK_S):
            with self._turn:
                for _ in range(_PER_TICK):
                    record = self._record()
                    self._send(self._spoilt(record) if self._world.random() < 0.03 else record)
                self._producer.poll(0)

    def _record(self, later: int = 0) -> dict:
        record, sent = self._world.record(), len(self.records) + later
        first_ad = sent // _RECORDS_PER_ID
        first_campaign = first_ad // 10
        record["id"] += first_campaign if "type" in record else first_ad
        if "campaign_id" in record:
            record["campaign_id"] += first_campaign
        if record["id"] % 2:
            record["version"] = (sent + self._world.randrange(500)) << 32 | self._world.getrandbits(32)
        elif "version" in record:
            record["version"] += sent // 100
        return record

    def _spoilt(self, record: dict) -> dict:
        if record["id"] % 2:  # with a stop, the order would decide whether an older record is stored
            going = {name: each for name, each in record.items() if name not in ("paused", "deleted")}
            return going | {"x": 1}
        return record | self._world.choice([{"x": 1}, {"targeting": "(", "paused": True}, {"end": "soon"}])

    def _send(self, record: dict) -> None:
        self.records.append(record)
        is_null = record.keys() <= {"type", "id", "deleted"}
        partition = self._world.randrange(_PARTITIONS) if record["id"] % 2 else record["id"] % _PARTITIONS
        self._produce(
            None if is_null else json.dumps(record), f"{record.get('type', 'ad')}/{record['id']}", partition
        )

    def _produce(self, value: Any, key: str | None, partition: int) -> None:
        def delivered(error: object, _message: object) -> None:
            self._failures += [error] if error else []

        self._producer.produce(self._topics.campaigns, value, key or "junk", partition, on_delivery=delivered)
