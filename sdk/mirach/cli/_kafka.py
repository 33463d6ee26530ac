"""The options that say where an index's topics are, and the feed that they give a node."""

import re
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from mirach.cli._options import Decorator, broker_options, seconds_option, together
from mirach_node.serving.feed import Feed

if TYPE_CHECKING:
    from mirach.index import Index
    from mirach_protocol.log.topics import Topics

generation_option = click.option(
    "--generation", metavar="NAME", help="Which of the index's logs.  [default: the model's name, if any]"
)


def topic_options(required: bool = True) -> Decorator:
    """Gives a command the keyword arguments of `open_topics`."""
    return together(
        broker_options(required),
        click.option(
            "--topic",
            metavar="NAME",
            default="campaigns",
            show_default=True,
            help="Where records are published.",
        ),
        click.option("--topic-prefix", metavar="NAME", help="Of the index's own topics.  [default: --topic]"),
    )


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


def feed_options(command: Any) -> Any:
    """Gives a command the keyword arguments of `open_feed`."""
    return together(
        topic_options(required=False),
        click.option(
            "--shard",
            metavar="NUMBER/COUNT",
            default="0/1",
            show_default=True,
            callback=_to_shard,
            help="Which share of the ads to hold.",
        ),
        seconds_option("--max-staleness", 60, "Refuse searches once changes this old may be missing."),
        click.option(
            "--replica-name",
            metavar="NAME",
            help="Unique among the shard's replicas, for `publish --wait`.  [default: host name and port]",
        ),
        click.option(
            "--snapshots",
            "snapshot_folder",
            type=click.Path(file_okay=False, writable=True, path_type=Path),
            help="Where to keep a snapshot, for quick restarts.",
        ),
        seconds_option("--snapshot-interval", 600, "Between snapshots."),
        generation_option,
    )(command)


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
