"""What a transaction adds to one hop: a bare relay from one topic to another, with them and without."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from confluent_kafka import Producer

from benchmarks.report import Report
from benchmarks.streaming.processes import Site
from benchmarks.streaming.steady import RATE, send_steadily
from mirach_indexer.service.writing.writer import PACE_S
from mirach_protocol.log.reader import Place, Reader
from mirach_protocol.log.topics import AD_PARTITIONS


def run(report: Report, site: Site, seconds: float) -> None:
    cluster, everything = site.topics.cluster, dict.fromkeys(range(AD_PARTITIONS), Place())
    messages = [(str(number), bytes(3000)) for number in range(int(RATE * seconds))]
    for is_transactional in (False, True):
        source, target = (site.broker.create_topic(partitions=AD_PARTITIONS) for _ in range(2))
        settings = {"linger.ms": 1, "retry.backoff.ms": 5}
        producer = cluster.producer(settings | ({"transactional.id": target} if is_transactional else {}))
        producer.list_topics(target, 10)
        if is_transactional:
            producer.init_transactions(30)
        done, arrived_s = threading.Event(), {}
        with (
            Reader(cluster, source, source) as relayed,
            Reader(cluster, target, target) as reader,
            ThreadPoolExecutor() as pool,
        ):
            relayed.add(everything)
            reader.add(everything)
            relay = pool.submit(_relay, relayed, producer, target, is_transactional, done)
            sending = pool.submit(send_steadily, cluster.brokers, source, messages)
            while len(arrived_s) < len(messages) and not relay.done():
                keys = [int(message.key()) for message in reader.read(1000, 0.1)]
                arrived_s |= dict.fromkeys(keys, time.time())
            done.set()
            relay.result()
        delays = [1000 * (arrived_s[at] - due_s) for at, due_s in enumerate(sending.result())]
        report.note(
            f"A transaction every {PACE_S * 1000:g} ms"
            if is_transactional
            else "No transaction, so no fencing",
            "p50 {:.1f} ms, p99 {:.1f} ms".format(*np.percentile(delays[len(delays) // 3 :], [50, 99])),
        )


def _relay(
    reader: Reader, producer: Producer, target: str, is_transactional: bool, done: threading.Event
) -> None:
    group = reader.consumer.consumer_group_metadata()
    while not done.is_set():
        if batch := reader.read(1000, 0.1):
            began_s = time.monotonic()
            if is_transactional:
                producer.begin_transaction()
            for message in batch:
                producer.produce(target, message.value(), message.key(), message.partition())
            if is_transactional:
                producer.send_offsets_to_transaction(reader.offsets(reader.places), group, 30)
                producer.commit_transaction(30)
                time.sleep(max(0, began_s + PACE_S - time.monotonic()))
            producer.poll(0)
