"""What `serve` and `router` share: where to listen, and when to stop."""

import functools
import signal
import time
from collections.abc import Callable
from typing import Any

import click

from mirach.cli._options import FILE, host_option

status_option = click.option(
    "--status-port", type=click.IntRange(0, 65535), help="Answer /live, /ready and /status over plain HTTP."
)


def listener_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a command `listener`."""

    @host_option
    @click.option(
        "--port", type=click.IntRange(0, 65535), default=7400, show_default=True, help="0 takes a free one."
    )
    @click.option("--tls-cert", type=FILE, help="Serve with TLS, with this certificate chain.")
    @click.option("--tls-key", type=FILE, help="Its private key.")
    @click.option(
        "--tls-client-ca", type=FILE, help="Admit only clients with a certificate from this authority."
    )
    @click.option(
        "--max-queued",
        type=click.IntRange(1, 4096),
        default=256,
        show_default=True,
        help="Searches that may wait, counting each path. More are refused.",
    )
    @click.option(
        "--drain-delay",
        type=click.FloatRange(0, 3600),
        default=1.0,
        show_default=True,
        metavar="SECONDS",
        help="How long to keep serving after SIGTERM, while callers move away.",
    )
    @functools.wraps(command)
    def with_listener(host: str, port: int, max_queued: int, drain_delay: float, **options: Any) -> Any:
        from mirach_node.serving.server import Listener
        from mirach_protocol.wire.channels import Tls

        files = [options.pop(f"tls_{part}") for part in ("client_ca", "cert", "key")]
        tls = Tls(*files) if any(files) else None
        return command(listener=Listener(host, port, tls, max_queued, drain_delay), **options)

    return with_listener


def stop_on_signals() -> Callable[..., None]:
    """Returns a function that waits for SIGTERM or SIGINT. Before it is called, they end the start-up."""
    signalled, waiting = False, False

    def handle(*_: object) -> None:
        nonlocal signalled
        first, signalled = not signalled, True
        if first and not waiting:
            raise SystemExit(0)

    def wait(unless: Callable[[], bool] = lambda: False) -> None:
        nonlocal waiting
        waiting = True
        while not (signalled or unless()):
            time.sleep(0.05)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, handle)
    return wait
