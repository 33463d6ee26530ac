"""The options that several commands take, and the store that they name."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mirach.cli._options import log_options, redis_options

if TYPE_CHECKING:
    from mirach_features import Registry, Store

samples_option = click.option(
    "--samples",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="JSON lines of records and requests to validate on.",
)
pinned_option = click.option("--model", metavar="NAME", help="Use the versions that this model pinned.")
only_option = click.option(
    "--only", "names", multiple=True, metavar="NAME", help="Just this feature. Repeatable."
)
retention_option = click.option(
    "--retention", metavar="DURATION", help="Drop a user's data after this long unwritten."
)


def with_store(function: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that name a store, and passes `store`, a function that opens it."""

    @redis_options
    @functools.wraps(function)
    def wrapped(redis: str | None, redis_prefix: str, retention: str | None = None, **arguments: Any) -> None:
        def store() -> "Store":
            if not redis:
                raise click.UsageError("say where the store is, with --redis URL or MIRACH_REDIS")
            from mirach_features.definition.compiler import to_seconds
            from mirach_features.stores.redis import RedisStore

            retention_s = None if retention is None else to_seconds(retention, "--retention")
            return click.get_current_context().with_resource(RedisStore(redis, redis_prefix, retention_s))

        function(store=store, **arguments)

    return wrapped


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
