import gc
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mirach.cli._listening import listener_options, status_option, stop_on_signals
from mirach.cli._target import client_tls_options
from mirach.cli._users import UserSources, user_options

if TYPE_CHECKING:
    from mirach_node.serving.server import Listener
    from mirach_protocol.wire.channels import Tls


@click.command(short_help="Serve several shards and replicas as one index.")
@click.option(
    "--routes",
    "routes_file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A YAML file of routes, each with its shards, model and share. It is read again when it changes.",
)
@click.option(
    "--shard",
    "shards",
    multiple=True,
    metavar="HOST:PORT[,...]",
    help="For one route: a shard's replicas; repeat it for each shard. Every address of a host is a replica.",
)
@click.option(
    "--allow-apply",
    is_flag=True,
    help="Let callers change ads. A record goes to its ad's shard, and a new ad N to N modulo the count.",
)
@user_options
@status_option
@listener_options
@client_tls_options("node-tls")
def command(
    routes_file: Path | None,
    shards: tuple[str, ...],
    allow_apply: bool,
    users: UserSources,
    status_port: int | None,
    listener: "Listener",
    node_tls: "Tls | None",
) -> None:
    """Serve several shards and replicas as one index, until SIGTERM or Ctrl-C."""
    from mirach_node.routing.router import Router
    from mirach_node.routing.routes import Routes
    from mirach_node.routing.settings import RouteSettings, to_shards
    from mirach_node.serving.meters import Meters
    from mirach_node.serving.server import Server
    from mirach_node.serving.status import status_server
    from mirach_node.towers import Towers, open_model
    from mirach_protocol import telemetry

    def open_towers(folder: Path) -> Towers:
        is_first = "torch" not in sys.modules
        towers = Towers(model := open_model(folder), users.store_for(model), users.store_timeout_s)
        if is_first:
            gc.freeze()  # a full collection would walk torch's many objects, and stall every call
        return towers

    if bool(routes_file) == bool(shards) or (routes_file and users.model):
        raise click.UsageError("Give either --routes, or --shard with --model if there is one.")
    if shards and (users.has_logs or users.names_redis) and not users.model:
        raise click.UsageError("--events, --profiles and --redis need --model.")
    wait_for_signal = stop_on_signals()
    with telemetry.start("mirach-router"), ExitStack() as ending:
        meters, routes = Meters(), Routes(node_tls, open_towers, listener.max_queued)
        ending.callback(routes.close)
        if routes_file:
            routes.follow(routes_file)
        else:
            routes.take([RouteSettings("default", to_shards(list(shards)), users.model)])
            for problem in routes.unusable.values():
                raise click.ClickException(problem)
        router = Router(routes, meters, listener.max_queued, allow_apply)
        with Server(router, meters, listener), status_server(router, listener.host, status_port):
            wait_for_signal()
