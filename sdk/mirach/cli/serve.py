from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from mirach.cli._engine import index_options, open_index
from mirach.cli._inputs import Problems, load
from mirach.cli._kafka import feed_options, open_feed
from mirach.cli._listening import listener_options, status_option, stop_on_signals
from mirach.cli._users import UserSources

if TYPE_CHECKING:
    from mirach_node.serving.server import Listener


@click.command(short_help="Serve an index over gRPC.")
@index_options
@click.option("--allow-apply", is_flag=True, help="Let callers change ads. Never with --kafka.")
@click.option(
    "--fronts",
    "front_count",
    type=click.IntRange(0, 256),
    default=0,
    metavar="COUNT",
    help="Processes that take gRPC off the engine's, for a device that one process cannot keep busy.",
)
@click.option(
    "--console-port", type=click.IntRange(0, 65535), help="Serve the read-only console on this port."
)
@click.option("--console-host", default="127.0.0.1", show_default=True, help="It has no TLS and no login.")
@status_option
@listener_options
@feed_options
def command(
    spec_file: str | None,
    ad_files: tuple[str, ...],
    backend: str,
    threads: int | None,
    users: UserSources,
    allow_apply: bool,
    front_count: int,
    console_port: int | None,
    console_host: str,
    status_port: int | None,
    listener: "Listener",
    **feed_settings: Any,
) -> None:
    """Serve an index over gRPC, until SIGTERM or Ctrl-C."""
    from mirach.index.swapping import model_watcher
    from mirach.index.warming import warm
    from mirach_node.console.server import Console
    from mirach_node.serving.fronts import Fronts
    from mirach_node.serving.meters import Meters
    from mirach_node.serving.node import Node
    from mirach_node.serving.server import Server
    from mirach_node.serving.status import status_server
    from mirach_protocol import telemetry

    wait_for_signal, problems = stop_on_signals(), Problems()
    with telemetry.start("mirach-node"), ExitStack() as ending:
        index = open_index(spec_file, backend, threads, users)
        feed = open_feed(index, **feed_settings)
        if feed and (ad_files or allow_apply):
            raise click.UsageError(
                "--kafka is the only source of a node's ads: drop --ads and --allow-apply."
            )
        if not (feed or ad_files or allow_apply):
            raise click.UsageError("The node would never hold an ad: give --ads, --kafka or --allow-apply.")
        meters = Meters()
        unstated = click.get_current_context().get_parameter_source("shard") is ParameterSource.DEFAULT
        apply, place = index.apply if allow_apply else None, None if unstated else feed_settings["shard"]
        node = Node(lambda: index.shard, meters, apply, feed, listener.max_queued, place)
        if index.model and not feed:  # with Kafka, a new model is a new generation of nodes
            node.watcher = model_watcher(index, Path(str(spec_file)), users.model)
        if console_port is not None:
            ending.enter_context(Console(node, meters, console_host, console_port))
        fronts = Fronts(node, meters, listener, front_count) if front_count else None
        with (
            fronts or Server(node, meters, listener),
            status_server(node, listener.host, status_port, lambda: index.shard.spec),
        ):
            load(index, ad_files, problems)
            warm(index)
            if feed:
                feed.start()
                ending.callback(feed.stop)
            if node.watcher:
                node.watcher.start()
                ending.callback(node.watcher.stop)
            node.open()
            wait_for_signal(unless=lambda: node.is_damaged() or (fronts is not None and fronts.have_failed()))
            if node.is_damaged():
                raise click.ClickException(str(node.problem()))
            if fronts and fronts.have_failed():
                raise click.ClickException("a front process ended, so the node is stopping")
    problems.exit()
