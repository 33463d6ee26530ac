import gc
import signal
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import click

from mirach.cli._kafka import generation_option, open_topics, topic_options
from mirach.cli._options import host_option, model_option, seconds_option, spec_option


@click.command(short_help="Turn Kafka's records into the index log that nodes follow.")
@spec_option()
@topic_options()
@model_option(help="A bundle from `mirach train`, in place of the spec's.")
@generation_option
@click.option(
    "--partitions",
    type=click.IntRange(1, 4096),
    help="For the ads of a new index log: the most shards, and indexers, that it can have.  [default: 12]",
)
@seconds_option("--session-timeout", 10, "How long a silent indexer keeps its partitions.")
@click.option(
    "--accept-partial",
    is_flag=True,
    help="Start a new index log without the ads whose records have expired, or that the model cannot encode.",
)
@seconds_option(
    "--connect-timeout", 30, "Fail if Kafka has not worked by then. Later outages are waited out."
)
@click.option("--port", type=click.IntRange(1, 65535), help="Answer grpc.health checks on this port.")
@host_option
def command(
    spec_file: str,
    model: Path | None,
    partitions: int | None,
    session_timeout_s: float,
    accept_partial: bool,
    connect_timeout_s: float,
    port: int | None,
    host: str,
    **names: Any,
) -> None:
    """Turn the campaign topic's records into the index log, until SIGTERM or Ctrl-C.

    Start more of these to share the work. With a new model, it fills a new generation beside the old one.
    """
    from mirach_indexer.service.indexer import Indexer
    from mirach_protocol import telemetry
    from mirach_protocol.spec import read_spec

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)
    with telemetry.start("mirach-indexer"), suppress(KeyboardInterrupt), ExitStack() as ending:
        spec, bundle, probes = read_spec(spec_file), None, {}
        if port:
            from mirach.cli._health import health_port

            probes["on_ready"] = ending.enter_context(health_port(host, port))
        if folder := model or spec.model:
            from mirach_model.bundle import load_model

            (bundle := load_model(folder)).prepare_ads()
        topics = open_topics(model=bundle.name if bundle else None, **names)
        indexer = Indexer(spec, topics, partitions, session_timeout_s, accept_partial, bundle, **probes)
        gc.freeze()  # a full collection would walk the compiler's many objects, and hold up every change
        gc.set_threshold(50_000)  # a batch's objects go when it does
        try:
            indexer.run(connect_timeout_s)
        except ConnectionError as error:
            raise click.ClickException(str(error)) from None
