"""An index's topics, and the settings that they must have."""

import logging
import re
import time
from collections.abc import Mapping
from contextlib import suppress

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from mirach_protocol.errors import InvalidInput, shown
from mirach_protocol.kafka import Cluster
from mirach_protocol.log.chatter import Chatter
from mirach_protocol.log.surveys import Survey, survey

MAX_RECORD_BYTES = 2 << 20
TOO_LONG = f"too long; the limit is {MAX_RECORD_BYTES >> 20} MiB a record"
MAX_MESSAGE_BYTES = 8 << 20  # room for a record of the largest size, and its row
AD_PARTITIONS = 12
TIMEOUT_S = 10
REBUILD = "build a new index under another topic prefix, and publish every ad and campaign again"

_GENERATION = "[a-z0-9-]{1,63}"
_LONGEST_NAME = 249
_HOUR_MS = 3_600_000
_DURABLE = {"unclean.leader.election.enable": "false", "max.message.bytes": str(MAX_MESSAGE_BYTES)}
_QUEUE = {**_DURABLE, "cleanup.policy": "delete", "retention.ms": str(7 * 24 * _HOUR_MS)}
_LOG = {
    **_DURABLE,
    "cleanup.policy": "compact",
    "segment.ms": str(_HOUR_MS),  # the open segment is never compacted
    "min.cleanable.dirty.ratio": "0.2",
    "delete.retention.ms": str(2 * _HOUR_MS),  # transaction markers stay this long too
}
_REPORTS = {"cleanup.policy": "compact,delete", "segment.ms": "600000", "retention.ms": str(24 * _HOUR_MS)}
_log = logging.getLogger("mirach.kafka")
_log.addFilter(Chatter())


class Topics:
    """A generation has a log and writers of its own, and shares the rest with the others of its prefix."""

    def __init__(
        self,
        cluster: Cluster,
        campaigns: str = "campaigns",
        prefix: str | None = None,
        generation: str | None = None,
    ) -> None:
        self.cluster, self.campaigns, self.prefix = cluster, campaigns, prefix or campaigns
        for name in (self.campaigns, self.prefix):
            if not re.fullmatch(r"[\w.-]{1,240}", name, re.ASCII):
                raise InvalidInput(
                    f"{shown(name)} cannot name a topic: use up to 240 letters, digits and ._-"
                )
        if generation and not re.fullmatch(_GENERATION, generation):
            raise InvalidInput(
                f"{shown(generation)} cannot name a generation: use up to 63 of a-z, 0-9 and -"
            )
        self.generation, suffix = generation, f"-{generation}" if generation else ""
        self.log, self.writers = f"{self.prefix}.log{suffix}", f"{self.prefix}.writers{suffix}"
        if len(self.log) > _LONGEST_NAME:
            raise InvalidInput(
                f"the prefix and the generation make a topic's name of over {_LONGEST_NAME} bytes"
            )
        self.sorted = f"{self.prefix}.sorted"
        self.rejected, self.replicas = f"{self.prefix}.rejected", f"{self.prefix}.replicas"

    def generations(self, admin: AdminClient) -> list["Topics"]:
        """Those whose logs exist."""
        pattern = re.compile(rf"{re.escape(self.prefix)}\.log(?:-({_GENERATION}))?")
        found = filter(None, map(pattern.fullmatch, sorted(admin.list_topics(timeout=TIMEOUT_S).topics)))
        return [Topics(self.cluster, self.campaigns, self.prefix, match[1]) for match in found]

    def other_generations(self, admin: AdminClient) -> list["Topics"]:
        return [each for each in self.generations(admin) if each.log != self.log]

    def create_campaigns(self) -> Survey:
        """If it is missing. Raises ConnectionError if no broker answers."""
        return self._create(self._admin(), self.campaigns, AD_PARTITIONS, _QUEUE)

    def create_replicas(self, admin: AdminClient) -> None:
        self._create(admin, self.replicas, 1, _REPORTS)

    def create(self, ad_partitions: int | None = None) -> None:
        """Creates the topics that are missing. Raises InvalidInput if one has unsafe settings."""
        admin = self._admin()
        self._create(admin, self.campaigns, AD_PARTITIONS, _QUEUE)
        known = admin.list_topics(timeout=TIMEOUT_S).topics
        names = self.log, *(each.log for each in self.generations(admin)), self.sorted
        existing = next((name for name in names if name in known and known[name].partitions), None)
        partitions = len(known[existing].partitions) if existing else 1 + (ad_partitions or AD_PARTITIONS)
        if partitions < 2 or ad_partitions not in (None, partitions - 1):
            raise InvalidInput(
                f"topic {existing} has one partition for campaigns and {partitions - 1} for ads, "
                f"not {ad_partitions or 'one or more'}; for another number, {REBUILD}"
            )
        for topic, settings in ((self.log, _LOG), (self.sorted, _QUEUE)):
            if len(self._create(admin, topic, partitions, settings).ends) != partitions:
                raise InvalidInput(
                    f"topic {topic} must have {partitions} partitions, as the index's others have"
                )
        self._create(admin, self.rejected, 1, _QUEUE)
        self.create_replicas(admin)
        for topic, wanted_settings in ((self.log, _LOG), (self.sorted, _QUEUE), (self.rejected, _QUEUE)):
            _check(topic, settings_of(admin, topic), wanted_settings)
        given = settings_of(admin, self.campaigns)
        if "compact" in given["cleanup.policy"] and int(given["min.compaction.lag.ms"]) < _HOUR_MS:
            _log.warning(
                "topic %s may be compacted before it is read; set min.compaction.lag.ms to outlast an outage",
                self.campaigns,
            )

    def sorters_group(self, campaigns_id: str, sorted_id: str) -> str:
        """Offsets hold only between two topics. If either is replaced, a new group starts from the top."""
        return self.prefix + _sorters_of(campaigns_id) + _short(sorted_id)

    def is_indexed(self, admin: AdminClient, campaigns_id: str) -> bool:
        """Whether an index, under any prefix, is known to read the campaign topic."""
        with suppress(KafkaException):
            if self.prefix == self.campaigns and self.generations(admin):
                return True
            groups = admin.list_consumer_groups(request_timeout=TIMEOUT_S).result().valid
            return any(_sorters_of(campaigns_id) in group.group_id for group in groups)
        return False

    def _create(self, admin: AdminClient, topic: str, partitions: int, settings: Mapping[str, str]) -> Survey:
        known = admin.list_topics(topic, TIMEOUT_S)
        if known.topics[topic].error:
            copies = min(3, len(known.brokers))
            settings = {**settings, "min.insync.replicas": str(max(1, copies - 1))}
            try:
                admin.create_topics([NewTopic(topic, partitions, copies, config=settings)])[topic].result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise InvalidInput(f"topic {topic} cannot be created: {error.args[0].str()}") from None
        deadline_s = time.monotonic() + TIMEOUT_S
        while True:
            try:
                return survey(admin, topic)
            except ConnectionError:  # new partitions take a moment to have leaders
                if time.monotonic() > deadline_s:
                    raise
                time.sleep(0.02)

    def _admin(self) -> AdminClient:
        with suppress(InvalidInput):  # a missing topic is for the caller
            self.cluster.partition_count(self.campaigns, TIMEOUT_S)  # says why, if no broker answers
        return self.cluster.admin()


def settings_of(admin: AdminClient, topic: str) -> dict[str, str]:
    (found,) = admin.describe_configs([ConfigResource("topic", topic)], request_timeout=TIMEOUT_S).values()
    return {name: entry.value for name, entry in found.result().items()}


def _sorters_of(campaigns_id: str) -> str:
    return f".sorters-{_short(campaigns_id)}"


def _short(topic_id: str) -> str:
    return "".join(filter(str.isalnum, topic_id[:8]))


def _check(topic: str, given: Mapping[str, str], wanted: Mapping[str, str]) -> None:
    for name in ("cleanup.policy", "unclean.leader.election.enable"):
        if given.get(name, wanted[name]) != wanted[name]:
            raise InvalidInput(
                f"topic {topic} has {name}={given[name]}, which can lose changes; set {wanted[name]}"
            )
    if int(given["max.message.bytes"]) < MAX_MESSAGE_BYTES:
        raise InvalidInput(f"topic {topic} needs max.message.bytes of at least {MAX_MESSAGE_BYTES}")
