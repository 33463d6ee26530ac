"""How every part of Mirach reaches Kafka: safe settings, and the user's own for SASL and TLS.

Settings apply in this order: our defaults, the user's properties file, the guarantees, the caller's own.
"""

import logging
import re
import threading
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer
from confluent_kafka.admin import AdminClient

from mirach_protocol.errors import InvalidInput

Settings = Mapping[str, Any]

_DEFAULTS = {"client.id": "mirach", "socket.keepalive.enable": True, "reconnect.backoff.max.ms": 1000}
_PRODUCER_DEFAULTS = {
    "partitioner": "murmur2_random",  # as Java's clients do, so that a key keeps to one partition
    "compression.type": "lz4",
    "linger.ms": 2,
}
_CONSUMER_DEFAULTS = {
    "fetch.wait.max.ms": 100,  # a partition that is added or resumed waits out the fetch in progress
    "fetch.queue.backoff.ms": 5,  # the default idles for a second whenever the local queue was full
}
_PRODUCER_GUARANTEES = {"enable.idempotence": True, "acks": "all"}
_CONSUMER_GUARANTEES = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "auto.offset.reset": "earliest",
}
_JAAS_OPTION = re.compile(r"""\b(username|password)\s*=\s*(["'])((?:\\.|(?!\2)[^\\])*)\2""")
_REFUSALS = (KafkaError._AUTHENTICATION, KafkaError._SSL)
_INCIDENTAL = re.compile(r"^\S+/(bootstrap|\d+): | ?\(after \d+ms in state.*", re.DOTALL)
_CLOSE_S = 5
_log = logging.getLogger("mirach.kafka")


class Cluster:
    """Makes clients. Its repr and its errors never hold a property's value, which may be a secret."""

    def __init__(self, brokers: str, properties: Settings | None = None) -> None:
        self.brokers = brokers
        self._properties = dict(properties or {})

    @classmethod
    def from_file(cls, brokers: str, properties_path: str | PathLike[str] | None) -> "Cluster":
        return cls(brokers, read_properties(properties_path) if properties_path else None)

    def __repr__(self) -> str:
        return f"Cluster({self.brokers!r}, properties={sorted(self._properties)})"

    def producer(self, settings: Settings | None = None) -> Producer:
        return self._client(Producer, _PRODUCER_DEFAULTS, {**_PRODUCER_GUARANTEES, **(settings or {})})

    def consumer(self, group: str, settings: Settings | None = None) -> Consumer:
        """It commits nothing by itself. The client wants a group even to `assign`, and then joins none."""
        own = {**_CONSUMER_GUARANTEES, "group.id": group, **(settings or {})}
        return self._client(Consumer, _CONSUMER_DEFAULTS, own)

    def admin(self, faults: list[KafkaError] | None = None) -> AdminClient:
        """When it is polled, it leaves in `faults` why its last attempt to connect failed."""

        def note(error: KafkaError) -> None:
            if faults is not None and error.code() != KafkaError._ALL_BROKERS_DOWN:
                is_echo = faults and faults[0].code() in _REFUSALS and error.code() not in _REFUSALS
                faults[:] = faults if is_echo else [error]

        return self._client(AdminClient, {}, {"error_cb": note})

    def unreachable(self, fault: KafkaError) -> ConnectionError:
        verb = "refuses the connection" if fault.code() in _REFUSALS else "is unreachable"
        cause = " ".join(_INCIDENTAL.sub("", self._redacted(fault.str())).split())
        return ConnectionError(f"Kafka at {self.brokers} {verb}: {cause}")

    def partition_count(self, topic: str, timeout_s: float = 10) -> int:
        """Raises ConnectionError if no broker answers, and InvalidInput if the topic cannot be used."""
        faults: list[KafkaError] = []
        admin = self.admin(faults)
        try:
            found = admin.list_topics(topic, timeout=timeout_s).topics[topic]
        except KafkaException as error:
            admin.poll(0)
            raise self.unreachable(faults[0] if faults else error.args[0]) from None
        if found.error is not None:
            raise InvalidInput(f"Kafka topic {topic!r} at {self.brokers}: {found.error.str()}")
        return len(found.partitions)

    def _client(self, kind: Any, defaults: Settings, own: Settings) -> Any:
        settings = {**_DEFAULTS, **defaults, **self._properties, "bootstrap.servers": self.brokers, **own}
        try:
            return kind({"logger": _log, "allow.auto.create.topics": False, **settings})
        except KafkaException as error:
            raise InvalidInput(f"Kafka settings: {self._redacted(error.args[0].str())}") from None

    def _redacted(self, text: str) -> str:
        for name, value in self._properties.items():
            if value and re.search(r"password|secret|passphrase|key\.pem|oauthbearer\.config", name):
                text = text.replace(str(value), "[redacted]")
        return text


def read_properties(path: str | PathLike[str]) -> dict[str, str]:
    """`name=value` lines with librdkafka's names. Java's `sasl.jaas.config` gives its user and password."""
    try:
        text = Path(path).read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InvalidInput(f"{path}: {getattr(error, 'strerror', 'not UTF-8 text')}") from None
    properties: dict[str, str] = {}
    pending = ""
    for number, written in enumerate([*text.split("\n"), ""], 1):
        line, pending = pending + written.strip(), ""
        if not line or line[0] in "#!":
            continue
        if line.endswith("\\"):
            pending = line[:-1]
        elif (match := re.fullmatch(r"([\w.]+)\s*[=:]\s*(.*)", line)) is None:
            raise InvalidInput(f"{path}:{number}: expected name=value")
        elif match[1] == "sasl.jaas.config":
            options = {name: re.sub(r"\\(.)", r"\1", value) for name, _, value in _JAAS_OPTION.findall(line)}
            if len(options) != 2:
                raise InvalidInput(f"{path}:{number}: sasl.jaas.config needs a quoted username and password")
            properties |= {f"sasl.{name}": value for name, value in options.items()}
        else:
            properties[match[1]] = match[2]
    return properties


def is_lasting(error: KafkaError) -> bool:
    """Whether a consumer's error is one that waiting will not mend."""
    return error.fatal() or error.name().endswith("AUTHORIZATION_FAILED")


def cause_of(error: Exception) -> str:
    return f"Kafka: {error.args[0].str()}" if isinstance(error, KafkaException) else str(error)


def close(consumer: Consumer) -> None:
    """On a thread that can be left behind: librdkafka waits for a commit for as long as Kafka is away."""
    closing = threading.Thread(target=consumer.close, name="kafka-close", daemon=True)
    closing.start()
    closing.join(_CLOSE_S)


def next_batch(consumer: Consumer, most: int, timeout_s: float) -> list[Message]:
    """Waits for one message, then takes what else is ready. `consume` alone waits out its whole timeout."""
    first = consumer.poll(timeout_s)
    return [] if first is None else [first, *consumer.consume(most - 1, 0)]
