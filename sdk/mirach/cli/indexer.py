import gc
import signal
from contextlib import suppress
from typing import Any

import click

from mirach.cli._kafka import open_topics, seconds_option, spec_option, topic_options


@click.command()
@spec_option
@topic_options
@click.option(
    "--partitions",
    type=click.IntRange(1, 4096),
    help="For the ads of a new index log: the most shards, and indexers, that it can have.  [default: 12]",
)
@seconds_option("--session-timeout", 10, "How long a silent indexer keeps its partitions.")
@click.option(
    "--accept-partial",
    is_flag=True,
    help="Start a new index log though the topic's first records have expired. Then publish them all again.",
)
def command(
    spec_file: str, partitions: int | None, session_timeout_s: float, accept_partial: bool, **names: Any
) -> None:
    """Turn the campaign topic's records into the index log, until SIGTERM or Ctrl-C.

    Start more of these to share the work.
    """
    from mirach_indexer.service.indexer import Indexer
    from mirach_protocol import telemetry
    from mirach_protocol.spec import read_spec

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with telemetry.start("mirach-indexer"), suppress(KeyboardInterrupt):
        spec, topics = read_spec(spec_file), open_topics(**names)
        indexer = Indexer(spec, topics, partitions, session_timeout_s, accept_partial)
        gc.freeze()  # a full collection would walk the compiler's many objects, and hold up every change
        gc.set_threshold(50_000)  # a batch's objects go when it does
        indexer.run()
