from typing import TYPE_CHECKING

import click

from mirach.cli._listening import listener_options, stop_on_signals
from mirach.cli._target import client_tls_options

if TYPE_CHECKING:
    from mirach_node.serving.server import Listener
    from mirach_protocol.wire.channels import Tls


@click.command()
@click.option(
    "--shard",
    "shards",
    multiple=True,
    required=True,
    metavar="HOST:PORT[,...]",
    help="One shard's replicas; repeat it for each shard. Every address of a host is a replica.",
)
@click.option(
    "--allow-apply",
    is_flag=True,
    help="Let callers change ads. A record goes to its ad's shard, and a new ad N to N modulo the count.",
)
@listener_options
@client_tls_options("node-tls")
def command(shards: tuple[str, ...], allow_apply: bool, listener: "Listener", node_tls: "Tls | None") -> None:
    """Serve several shards and replicas as one index, until SIGTERM or Ctrl-C."""
    from mirach_node.routing.router import Router
    from mirach_node.serving.meters import Meters
    from mirach_node.serving.server import Server
    from mirach_protocol import telemetry

    wait_for_signal = stop_on_signals()
    with telemetry.start("mirach-router"):
        meters, replicas = Meters(), [shard.split(",") for shard in shards]
        with Server(Router(replicas, node_tls, meters, listener.max_queued, allow_apply), meters, listener):
            wait_for_signal()
