"""The options of commands that call a server."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from mirach.cli._options import FILE, Decorator

if TYPE_CHECKING:
    from mirach.client import Client
    from mirach_protocol.wire.channels import Tls


def client_tls_options(flag: str = "tls") -> Decorator:
    """Gives a command one argument, named after the flag: a `Tls`, or None."""
    name = flag.replace("-", "_")

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @click.option(f"--{flag}", is_flag=True, help="Connect with TLS. The next three options imply it.")
        @click.option(f"--{flag}-ca", type=FILE, help="Trust this authority.  [default: the public ones]")
        @click.option(f"--{flag}-cert", type=FILE, help="The client certificate, for mutual TLS.")
        @click.option(f"--{flag}-key", type=FILE, help="Its private key.")
        @functools.wraps(command)
        def with_tls(**options: Any) -> Any:
            files = [options.pop(f"{name}_{part}") for part in ("ca", "cert", "key")]
            if not (options[name] or any(files)):
                return command(**options | {name: None})
            from mirach_protocol.wire.channels import Tls

            return command(**options | {name: Tls(*files)})

        return with_tls

    return decorate


def open_client(target: str, tls: "Tls | None") -> "Client":
    """Until the command ends. A failed call ends it, with a message that names the server."""
    return click.get_current_context().with_resource(_client(target, tls))


@contextmanager
def _client(target: str, tls: "Tls | None") -> Iterator["Client"]:
    from mirach import Client, ServiceError

    try:
        with Client(target, tls) as client:
            yield client
    except ServiceError as error:
        raise click.ClickException(f"{target}: {error}") from None
