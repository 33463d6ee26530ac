"""The options that say where an index's topics are, and the feed that they give a node."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mirach.cli._inputs import Command
from mirach_node.feed import Feed

if TYPE_CHECKING:
    from mirach.index import Index

SECONDS = click.FloatRange(0, min_open=True)


def _shard(_context: click.Context, _option: click.Parameter, text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text, re.ASCII)
    if not match or int(match[1]) >= int(match[2]):
        raise click.BadParameter("expected NUMBER/COUNT, counting from 0: two shards are 0/2 and 1/2")
    return int(match[1]), int(match[2])


def feed_options(command: Command) -> Command:
    """Gives a command the keyword arguments of `open_feed`."""
    for option in (
        click.option("--snapshot-interval", "snapshot_interval_s", type=SECONDS, default=600),
        click.option("--snapshots", "snapshot_folder", type=click.Path(file_okay=False, path_type=Path)),
        click.option("--max-staleness", "max_staleness_s", type=SECONDS, default=60),
        click.option("--shard", default="0/1", callback=_shard),
        click.option("--topic-prefix"),
        click.option("--topic", default="campaigns"),
        click.option("--kafka-properties", type=click.Path(exists=True, dir_okay=False)),
        click.option("--kafka", "brokers", metavar="HOST:PORT[,...]"),
    ):
        command = option(command)
    return command


def open_feed(index: "Index", brokers: str | None, **options: Any) -> Feed | None:
    """None without --kafka."""
    if brokers is None:
        return None
    raise click.UsageError("--kafka: this version cannot follow an index log yet")
