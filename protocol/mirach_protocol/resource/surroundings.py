"""What an index in a cluster connects to and mounts, and who may connect to it."""

from typing import Annotated, Literal

from msgspec import Meta

from mirach_protocol.resource.notation import Name, Part, Rule, SecretKey, Word, about
from mirach_protocol.resource.pods import Opaque

_TOPIC = r"^[-._a-zA-Z0-9]+$"
_BROKER = r"[-._:a-zA-Z0-9\[\]]+"
_FIXED = "cannot change, since the index log depends on it; apply another index"


class Kafka(Part):
    brokers: Annotated[
        str,
        about("HOST:PORT, or several with commas.", pattern=f"^{_BROKER}(, ?{_BROKER})*$", max_length=4096),
    ]
    topic: Annotated[str, about("Where records are published.", pattern=_TOPIC, max_length=100)] = "campaigns"
    topic_prefix: Annotated[
        Annotated[str, Meta(pattern=_TOPIC, max_length=200)] | None,
        about("Begins the names of the index's own topics and groups. By default TOPIC.NAMESPACE.NAME."),
    ] = None
    partitions: Annotated[int, about("Of the index log, and so the most shards.", ge=1, le=4096)] = 12
    properties_secret: Annotated[
        SecretKey | None, about("Client settings, such as SASL and TLS, as name=value lines.")
    ] = None
    file_secrets: Annotated[
        tuple[Name, ...],
        about(
            "Secrets with certificates and keys, which the properties name as /etc/mirach/secrets/NAME/KEY.",
            max_length=8,
        ),
    ] = ()
    accept_partial: Annotated[
        bool, about("Start a new log though the topic's first records have expired. Unset it afterwards.")
    ] = False

    rules = (
        Rule("topic", _FIXED, "self.topic == oldSelf.topic"),
        Rule(
            "topicPrefix",
            _FIXED,
            "has(self.topicPrefix) ? has(oldSelf.topicPrefix) && self.topicPrefix == oldSelf.topicPrefix"
            " : !has(oldSelf.topicPrefix)",
        ),
        Rule("partitions", _FIXED, "self.partitions == oldSelf.partitions"),
    )


class Redis(Part):
    url: Annotated[
        Annotated[str, Meta(max_length=1024)] | None, about("redis://HOST:PORT/DB, or rediss:// for TLS.")
    ] = None
    url_secret: Annotated[SecretKey | None, about("Holds the URL, for one with a password.")] = None
    ca_secret: Annotated[
        SecretKey | None, about("A private certificate authority, as PEM, for rediss://.")
    ] = None

    rules = (
        Rule(
            "url",
            "give either url or urlSecret",
            "has(self.url) != has(self.urlSecret)",
        ),
        Rule(
            "url",
            "expected redis://HOST:PORT/DB; put a URL with a password or options in urlSecret",
            "!has(self.url) || self.url.matches('^rediss?://[^@?]*$')",
        ),
    )


class Snapshots(Part):
    claim_name: Annotated[
        Name | None,
        about("A ReadWriteMany claim that all nodes share. Without one, a snapshot goes with its pod."),
    ] = None
    interval_seconds: Annotated[int, about("Between snapshots.", ge=1, le=31_536_000)] = 600


class Tls(Part):
    secret_name: Annotated[
        Name, about("Holds tls.crt, tls.key and ca.crt, for *.NAMESPACE.svc, as both server and client.")
    ]
    verify_clients: Annotated[
        bool, about("Routers admit only clients with a certificate from ca.crt. Nodes always do.")
    ] = False


class Tracing(Part):
    endpoint: Annotated[Word, about("An OTLP collector, such as http://collector.monitoring:4317.")]
    protocol: Annotated[Literal["grpc", "http/protobuf"], about("What the collector speaks.")] = "grpc"
    sample_ratio: Annotated[float, about("Of the traces that start here.", ge=0, le=1)] = 0.01
    headers_secret: Annotated[SecretKey | None, about("Headers, as name=value with commas between.")] = None


class Peer(Part):
    namespace_selector: Opaque | None = None
    pod_selector: Opaque | None = None
    ip_block: Opaque | None = None


class NetworkPolicy(Part):
    enabled: Annotated[bool, about("False creates no policies.")] = True
    clients: Annotated[
        tuple[Peer, ...] | None,
        about("Who may search, as a NetworkPolicy's peers. By default the pods of the index's namespace."),
    ] = None
    monitors: Annotated[
        tuple[Peer, ...] | None, about("Who may read metrics and status. By default all pods of the cluster.")
    ] = None
