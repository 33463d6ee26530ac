"""The options that say where an index's topics are, and the feed that they give a node."""

import re
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from mirach.cli._inputs import Command
from mirach_node.serving.feed import Feed

if TYPE_CHECKING:
    from mirach.index import Index
    from mirach_protocol.log.topics import Topics

SECONDS = click.FloatRange(0, 365 * 86_400, min_open=True)
spec_option = click.option(
    "--index",
    "spec_file",
    type=click.Path(exists=True, dir_okay=False),
    required=True,
    help="The index's YAML spec.",
)
generation_option = click.option(
    "--generation", metavar="NAME", help="Which of the index's logs.  [default: the model's name, if any]"
)


def topic_options(command: Command, required: bool = True) -> Command:
    """Gives a command the keyword arguments of `open_topics`."""
    for option in (
        click.option("--topic-prefix", metavar="NAME", help="Of the index's own topics.  [default: --topic]"),
        click.option(
            "--topic",
            metavar="NAME",
            default="campaigns",
            show_default=True,
            help="Where records are published.",
        ),
        click.option(
            "--kafka-properties",
            type=click.Path(exists=True, dir_okay=False),
            help="Client settings, such as SASL and TLS.",
        ),
        click.option(
            "--kafka", "brokers", required=required, metavar="HOST:PORT[,...]", help="Kafka's brokers."
        ),
    ):
        command = option(command)
    return command


def open_topics(
    brokers: str,
    kafka_properties: str | None,
    topic: str,
    topic_prefix: str | None,
    generation: str | None,
    model: str | None,
) -> "Topics":
    from mirach_protocol.kafka import Cluster
    from mirach_protocol.log.topics import Topics

    return Topics(
        Cluster.from_file(brokers, kafka_properties),
        topic,
        topic_prefix,
        model if generation is None else generation,
    )


def seconds_option(flag: str, default: float, help: str) -> Any:
    name = f"{flag.strip('-').replace('-', '_')}_s"
    return click.option(
        flag, name, type=SECONDS, metavar="SECONDS", default=default, show_default=True, help=help
    )


def feed_options(command: Command) -> Command:
    """Gives a command the keyword arguments of `open_feed`."""
    for option in (
        generation_option,
        seconds_option("--snapshot-interval", 600, "Between snapshots."),
        click.option(
            "--snapshots",
            "snapshot_folder",
            type=click.Path(file_okay=False, writable=True, path_type=Path),
            help="Where to keep a snapshot, for quick restarts.",
        ),
        click.option(
            "--replica-name",
            metavar="NAME",
            help="Unique among the shard's replicas, for `publish --wait`.  [default: host name and port]",
        ),
        seconds_option("--max-staleness", 60, "Refuse searches once changes this old may be missing."),
        click.option(
            "--shard",
            metavar="NUMBER/COUNT",
            default="0/1",
            show_default=True,
            callback=_to_shard,
            help="Which share of the ads to hold.",
        ),
    ):
        command = option(command)
    return topic_options(command, required=False)


def open_feed(
    index: "Index",
    brokers: str | None,
    shard: tuple[int, int],
    max_staleness_s: float,
    snapshot_folder: Path | None,
    snapshot_interval_s: float,
    replica_name: str | None,
    **names: Any,
) -> Feed | None:
    """None without --kafka."""
    if brokers is None:
        _refuse_given(
            {"shard", "max_staleness_s", "snapshot_folder", "snapshot_interval_s", "replica_name", *names}
        )
        return None
    from mirach_node.following.follower import Follower

    topics, given = open_topics(brokers, model=index.shard.model, **names), click.get_current_context().params
    if not replica_name and given.get("port"):
        replica_name = f"{socket.gethostname()} ({given['host']}:{given['port']})"
    name = replica_name and f"{replica_name}, shard {shard[0]}/{shard[1]}"
    return Follower(index.shard, topics, shard, max_staleness_s, snapshot_folder, snapshot_interval_s, name)


def _refuse_given(names: set[str]) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in names and context.get_parameter_source(option.name) is not ParameterSource.DEFAULT:
            raise click.UsageError(f"{option.opts[0]} needs --kafka.")


def _to_shard(_context: click.Context, _option: click.Parameter, text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text, re.ASCII)
    if not match or int(match[1]) >= int(match[2]):
        raise click.BadParameter("expected NUMBER/COUNT, counting from 0: two shards are 0/2 and 1/2")
    return int(match[1]), int(match[2])
