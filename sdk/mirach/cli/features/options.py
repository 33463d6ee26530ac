"""The options that several commands take, and the store that they name."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from mirach_features import Registry, Store

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
PATH = click.Path(exists=True, path_type=Path)
samples_option = click.option(
    "--samples", type=FILE, help="JSON lines of records and requests to validate on."
)
model_option = click.option("--model", help="Use the versions that this model pinned.")
only_option = click.option(
    "--only", "names", multiple=True, metavar="NAME", help="Just this feature. Repeatable."
)
retention_option = click.option(
    "--retention", metavar="DURATION", help="Drop a user's data after this long unwritten."
)


def with_store(function: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that name a store, and passes `store`, a function that opens it."""

    @click.option(
        "--redis", envvar="MIRACH_REDIS", show_envvar=True, metavar="URL", help="redis://HOST:PORT/DB"
    )
    @click.option("--prefix", default="mirach:", show_default=True, help="Of every key in Redis.")
    @functools.wraps(function)
    def wrapped(redis: str | None, prefix: str, retention: str | None = None, **arguments: Any) -> None:
        def store() -> "Store":
            if not redis:
                raise click.UsageError("say where the store is, with --redis URL or MIRACH_REDIS")
            from mirach_features.definition.compiler import to_seconds
            from mirach_features.stores.redis import RedisStore

            retention_s = None if retention is None else to_seconds(retention, "--retention")
            return click.get_current_context().with_resource(RedisStore(redis, prefix, retention_s))

        function(store=store, **arguments)

    return wrapped


def log_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option("--time-zone", help="Of times that have no offset, such as UTC or Europe/Paris."),
        click.option(
            "--id-column", default="id", show_default=True, help="The events' own ids, if they have any."
        ),
        click.option("--time-column", default="time", show_default=True),
        click.option("--user-column", default="user", show_default=True),
        click.option("--profiles", type=PATH, help="A CSV or Parquet log of profiles."),
        click.option("--events", type=PATH, help="A CSV or Parquet log of events."),
    ):
        function = option(function)
    return function


def with_naming(function: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that describe logs, and passes `naming`."""

    @log_options
    @functools.wraps(function)
    def wrapped(
        user_column: str, time_column: str, id_column: str, time_zone: str | None, **others: Any
    ) -> None:
        from mirach_features.offline.logs import Naming

        function(naming=Naming(user_column, time_column, id_column, time_zone), **others)

    return wrapped


def open_registry(store: Callable) -> "Registry":
    from mirach_features import Registry

    return Registry(store())
