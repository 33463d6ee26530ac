"""One Apache Kafka broker in KRaft mode, from Maven Central, with a small heap."""

import subprocess
import uuid
from contextlib import suppress

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, NewTopic

from tests.services.process import HOST, Service, free_ports, installed, is_listening, program, wait_until

VERSION = "4.1.1"
_POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.mirach</groupId><artifactId>test-broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""
_JAVA_OPTIONS = [
    "-Xmx384m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",  # the optimising compiler would compete with the tests for cores
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
]
_SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "log.cleaner.backoff.ms": 200,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.initial.task.delay.ms": 0,
    # A killed broker cannot register again until its old session has lapsed.
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 4000,
}


def _download(folder):
    maven = program("mvn", "install Maven, to get Apache Kafka")
    folder.mkdir()
    (folder / "pom.xml").write_text(_POM)
    goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={folder}/libs"]
    return [maven, "--quiet", "--batch-mode", "--file", folder / "pom.xml", *goal]


class Kafka(Service):
    """`settings` are the broker's own, and replace the defaults here. Topics are never created unasked."""

    def __init__(self, settings=None):
        java = program("java", "install Java 17 or later, to run Apache Kafka")
        libraries = installed(f"kafka-{VERSION}", _download) / "libs"
        super().__init__()
        self.java = [java, *_JAVA_OPTIONS, "-cp", f"{libraries}/*"]
        self.port, controller_port = free_ports(2)
        self.address = f"{HOST}:{self.port}"
        own = {
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{HOST}:{controller_port}",
            "controller.quorum.voters": f"1@{HOST}:{controller_port}",
            "log.dirs": self.folder / "data",
        }
        lines = (f"{name}={value}\n" for name, value in (_SETTINGS | own | (settings or {})).items())
        self.properties = self.folder / "server.properties"
        self.properties.write_text("".join(lines))
        arguments = ["format", "--cluster-id", "bWlyYWNoLXRlc3QtY2x1cw", "--config", self.properties]
        subprocess.run(
            [*self.java, "kafka.tools.StorageTool", *arguments], check=True, stdout=subprocess.PIPE
        )

    def command(self):
        return [*self.java, "kafka.Kafka", self.properties]

    def admin(self):
        """Keep it in a variable while its futures are pending: they die with it."""
        return AdminClient({"bootstrap.servers": self.address, "log_level": 0})

    def is_ready(self):
        with suppress(KafkaException):
            return is_listening(self.port) and bool(self.admin().list_topics(timeout=2).brokers)
        return False

    def create_topic(self, name=None, partitions=1, config=None):
        """Returns the name, a fresh one by default, once every partition has a leader."""
        name, admin = name or f"topic-{uuid.uuid4().hex[:12]}", self.admin()
        admin.create_topics([NewTopic(name, partitions, 1, config=config or {})])[name].result(30)

        def is_led():
            known = admin.list_topics(name, timeout=10).topics[name].partitions.values()
            return sum(partition.leader >= 0 for partition in known) == partitions

        wait_until(is_led, what=f"the leaders of {name}")
        return name
