"""Options and kinds of value that several commands take, so that each is spelt and explained once."""

from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any

import click

from mirach_kernels.backend import BACKENDS

Decorator = Callable[[Any], Any]

FILE = click.Path(exists=True, dir_okay=False)
FILE_OR_INPUT = click.Path(exists=True, dir_okay=False, allow_dash=True)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
PATH = click.Path(exists=True, path_type=Path)
_YEAR_S = 365 * 86_400


def together(*options: Decorator) -> Decorator:
    """One decorator for all of these. `--help` lists them in this order."""
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def seconds_option(flag: str, default: float, help: str, most: float = _YEAR_S) -> Decorator:
    """The argument's name ends in `_s`."""
    name, span = f"{flag.strip('-').replace('-', '_')}_s", click.FloatRange(0, most, min_open=True)
    return click.option(
        flag, name, type=span, metavar="SECONDS", default=default, show_default=True, help=help
    )


def column_option(name: str, help: str) -> Decorator:
    return click.option(f"--{name}-column", default=name, show_default=True, metavar="NAME", help=help)


def broker_options(required: bool = True) -> Decorator:
    return together(
        click.option(
            "--kafka", "brokers", required=required, metavar="HOST:PORT[,...]", help="Kafka's brokers."
        ),
        click.option("--kafka-properties", type=FILE, help="Client settings, such as SASL and TLS."),
    )


json_option = partial(click.option, "--json", "as_json", is_flag=True)
model_option = partial(click.option, "--model", type=FOLDER, help="A bundle from `mirach train`.")
spec_option = partial(
    click.option, "--index", "spec_file", type=FILE, required=True, help="The index's YAML spec."
)
backend_option = click.option(
    "--backend",
    type=click.Choice(BACKENDS),
    default="auto",
    show_default=True,
    help="auto takes a GPU if one is usable.",
)
host_option = click.option(
    "--host", default="127.0.0.1", show_default=True, help="0.0.0.0 or :: admits other machines."
)
redis_options = together(
    click.option(
        "--redis",
        envvar="MIRACH_REDIS",
        show_envvar=True,
        metavar="URL",
        help="The feature store, as redis://HOST:PORT/DB.",
    ),
    click.option("--redis-prefix", default="mirach:", show_default=True, help="Of every key in Redis."),
)
naming_options = together(
    column_option("user", "Whose each row of a log is."),
    column_option("time", "When it happened."),
    column_option("id", "The events' own ids, if they have any."),
    click.option(
        "--time-zone", metavar="ZONE", help="Of times that have no offset, such as UTC or Europe/Paris."
    ),
)
profiles_option = click.option("--profiles", type=PATH, help="A CSV or Parquet table of users.")
log_options = together(
    click.option("--events", type=PATH, help="A CSV or Parquet log of events."),
    profiles_option,
    naming_options,
)
