"""The options that say which model runs, and where its users' histories are."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from mirach.cli._options import log_options, model_option, redis_options, seconds_option
from mirach_node.towers import STORE_TIMEOUT_S

if TYPE_CHECKING:
    from mirach_features import Store


@dataclass
class UserSources:
    model: Path | None
    redis: str | None
    redis_prefix: str
    events: Path | None
    profiles: Path | None
    naming: tuple[Any, ...]
    store_timeout_s: float
    _store: "Store | None" = None

    @property
    def has_logs(self) -> bool:
        return bool(self.events or self.profiles)

    @property
    def names_redis(self) -> bool:
        """On the command line. The environment may name it for every command."""
        return click.get_current_context().get_parameter_source("redis") is ParameterSource.COMMANDLINE

    def store_for(self, model: Any) -> "Store | None":
        """It is opened for the first model, and later ones share it."""
        if self._store is None and self.has_logs:
            self._store = self._from_logs(model)
        elif self._store is None and self.redis:
            from mirach_features.stores.redis import RedisStore

            self._store = RedisStore(self.redis, self.redis_prefix)
        return self._store

    def _from_logs(self, model: Any) -> "Store":
        from mirach_features import MemoryStore, Registry
        from mirach_features.offline.load import load
        from mirach_features.offline.logs import Naming

        Registry(store := MemoryStore()).deploy(model.feature_configs)  # which say how columns are spelt
        for log in load(store, self.events, self.profiles, Naming(*self.naming)):
            for fault in log.faults:
                click.echo(fault, err=True)
        return store


def user_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a command `users`."""

    @model_option(help="A bundle from `mirach train`, so that requests may carry `user`.")
    @redis_options
    @seconds_option(
        "--store-timeout",
        STORE_TIMEOUT_S,
        "How long to wait for Redis before answering as for an unknown user.",
        60,
    )
    @log_options
    @functools.wraps(command)
    def with_users(store_timeout_s: float, **options: Any) -> Any:
        places = [options.pop(name) for name in ("model", "redis", "redis_prefix", "events", "profiles")]
        naming = tuple(options.pop(name) for name in ("user_column", "time_column", "id_column", "time_zone"))
        users = UserSources(*places, naming, store_timeout_s)  # type: ignore[call-arg]
        if users.names_redis and users.has_logs:
            raise click.UsageError(
                "--events and --profiles take the place of --redis: give one or the other."
            )
        return command(users=users, **options)

    return with_users
