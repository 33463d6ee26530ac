"""Indexers and followers on threads of the test's process, around a real broker."""

import json
import threading
import uuid
from contextlib import ExitStack, suppress

import yaml
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from mirach import Index
from mirach.publisher import Publisher
from mirach.publisher.waiting import Receipt, wait_until_served
from mirach_indexer.service.indexer import Indexer
from mirach_node.following.follower import Follower
from mirach_protocol.kafka import Cluster
from mirach_protocol.log.reader import Place, Reader
from mirach_protocol.log.surveys import survey
from mirach_protocol.log.tails import Tail
from mirach_protocol.log.topics import Topics
from mirach_protocol.spec import read_spec
from tests.services.process import wait_until

SPEC = {"dim": 2, "attributes": {"country": "string"}}
REQUEST = {"k": 1000, "experts": {"values": [[1, 0]]}}


def ad(number, **fields):
    return {"id": number, "targeting": "true", "embedding": [1, 0], **fields}


def write_spec(folder, spec):
    path = folder / f"{uuid.uuid4().hex[:8]}.yaml"
    path.write_text(
        yaml.safe_dump({"apiVersion": "mirach.dev/v1alpha1", "kind": "RetrievalIndex", "spec": spec})
    )
    return path


def configure(admin, topic, settings):
    entries = [
        ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
        for name, value in settings.items()
    ]
    (done,) = admin.incremental_alter_configs(
        [ConfigResource("topic", topic, incremental_configs=entries)]
    ).values()
    done.result(30)


class Node:
    def __init__(self, spec_file, topics, backend="cpu", **options):
        self.index = Index.from_file(spec_file, backend, threads=1)
        self.feed = Follower(self.index.shard, topics, **options)
        self.feed.start()

    def ready(self):
        wait_until(lambda: self.feed.problem() is None, what="a node to be ready")
        return self

    def refuses(self, cause):
        wait_until(lambda: cause in (self.feed.problem() or ""), what=f"a node to say {cause!r}")

    def ids(self, **request):
        return sorted(self.index.search(REQUEST | request).ids)

    def explain(self, number):
        return self.index.explain(number, REQUEST)


class Pipeline(ExitStack):
    def __init__(self, kafka, folder, spec=SPEC, partitions=2, generation=None):
        super().__init__()
        self.folder, self.spec_file, self.admin = folder, write_spec(folder, spec), kafka.admin()
        self.topics = Topics(Cluster(kafka.address), kafka.create_topic(partitions=2), None, generation)
        self.topics.create(partitions)
        self.producer = self.topics.cluster.producer({"message.max.bytes": 1 << 24})
        self.producer.list_topics(self.topics.campaigns, 10)

    def generation(self, name):
        return Topics(self.topics.cluster, self.topics.campaigns, self.topics.prefix, name)

    def new_indexer(self, spec=None, model=None, generation=None, **options):
        topics = self.generation(generation or (model and model.name))
        return Indexer(read_spec(self._spec_file(spec)), topics, session_s=3, model=model, **options)

    def indexer(self, spec=None, **options):
        """Returns a function that stops it."""
        indexer = self.new_indexer(spec, **options)
        thread = threading.Thread(target=indexer.run)
        thread.start()

        def stop():
            indexer.stop()
            thread.join()

        self.callback(stop)
        return stop

    def node(self, spec=None, generation=None, **options):
        node = Node(self._spec_file(spec), self.generation(generation), **options)
        self.callback(node.feed.stop)
        return node

    def publisher(self, **options):
        return Publisher(self.spec_file, self.topics.cluster.brokers, self.topics.campaigns, **options)

    def send(self, *records, key=None, partition=0, topic=None, **options):
        """As another team's producer might. A dict goes as JSON, and bytes or None as they are."""
        for record in records:
            value = json.dumps(record) if isinstance(record, dict) else record
            self.producer.produce(topic or self.topics.campaigns, value, key, partition, **options)
        assert self.producer.flush(30) == 0

    def settle(self):
        """Waits until all that was sent is in the log, and on every ready node."""
        sent = survey(self.admin, self.topics.campaigns)
        return wait_until_served(self.topics, Receipt(sent.topic_id, sent.ends), 30, lambda _: None)

    def messages(self, topic):
        ends = survey(self.admin, topic)
        with Reader(self.topics.cluster, topic, "test") as reader:
            reader.add(dict.fromkeys(ends.ends, Place()))
            found = []
            wait_until(lambda: found.extend(reader.read(10_000, 0.1)) or not ends.lag(reader.positions))
        return found

    def progresses(self, generation):
        with Tail(self.generation(generation), self.admin) as tail:
            return tail.progresses

    def rejected(self):
        return [json.loads(message.value()) for message in self.messages(self.topics.rejected)]

    def compact(self, topic, is_done, **settings):
        """Has the broker compact eagerly, until `is_done` holds for the topic's messages."""
        eager = {"cleanup.policy": "compact", "segment.ms": 100, "min.cleanable.dirty.ratio": 0}
        configure(
            self.admin, topic, eager | {name.replace("_", "."): each for name, each in settings.items()}
        )
        wait_until(lambda: is_done(self.messages(topic)), what="compaction")

    def delete(self, *topics):
        """A running indexer may create them again at once."""

        def ids():
            found = set()
            for topic in topics:
                with suppress(ConnectionError):
                    found.add(survey(self.admin, topic).topic_id)
            return found

        old = ids()
        for deleted in self.admin.delete_topics(list(topics)).values():
            deleted.result(30)
        wait_until(lambda: not self.admin.list_topics(timeout=10).topics.keys() & set(topics) or ids() - old)

    def _spec_file(self, spec):
        return write_spec(self.folder, spec) if spec else self.spec_file
