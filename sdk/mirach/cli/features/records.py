"""The commands that put users' records in Redis, and erase them."""

import signal
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from mirach.cli._inputs import say
from mirach.cli._options import broker_options
from mirach.cli.features.options import retention_option, with_naming, with_store
from mirach.cli.features.printing import finish


@click.command()
@broker_options()
@click.option("--topic", required=True, metavar="NAME", help="Where users' records are published.")
@click.option(
    "--group", default="mirach-features", show_default=True, help="Feeds in a group share the topic."
)
@click.option("--until-caught-up", is_flag=True, help="Exit at the end of the topic.")
@retention_option
@with_store
def feed(
    brokers: str,
    kafka_properties: str | None,
    topic: str,
    group: str,
    until_caught_up: bool,
    store: Callable,
) -> None:
    """Keep Redis up to date from Kafka. The topic holds events, profiles and deletions."""
    from mirach_features.feed import Feed
    from mirach_protocol.kafka import Cluster

    cluster, target = Cluster.from_file(brokers, kafka_properties), store()
    target.revision()  # a wrong address should be told now, not at the first record
    running = Feed(cluster, topic, target, group, say)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: running.stop())
    click.echo(f"feeding from {topic}", err=True)
    running.run(until_caught_up)
    click.echo(f"stored {running.stored:,} records, rejected {running.rejected:,}")
    raise SystemExit(int(until_caught_up and running.rejected > 0))


@click.command()
@with_naming
@retention_option
@with_store
def load(events: Path | None, profiles: Path | None, naming: Any, store: Callable) -> None:
    """Fill Redis from logs of the past."""
    from mirach_features.offline.load import load

    if not (events or profiles):
        raise click.UsageError("give --events, --profiles or both")
    logs = load(store(), events, profiles, naming)
    for log in logs:
        click.echo(f"loaded {log.users:,} users from {log.name}")
    finish([fault for log in logs for fault in log.faults])


@click.command("delete-user")
@click.argument("users", nargs=-1, required=True)
@with_store
def delete_user(users: Sequence[str], store: Callable) -> None:
    """Erase users' histories and profiles. Replaying the topic does not bring them back."""
    target = store()
    for user in users:
        target.delete_user(user)
        click.echo(f"deleted {user}")
