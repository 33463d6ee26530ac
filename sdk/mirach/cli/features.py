"""`mirach features`: release features, fill their store, and make training data."""

import functools
import json
import signal
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mirach_protocol.errors import InvalidInput

if TYPE_CHECKING:
    from mirach_features import Config, Fault, Registry, Store

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_PATH = click.Path(exists=True, path_type=Path)
_samples = click.option("--samples", type=_FILE, help="JSON lines of records and requests to validate on.")
_model = click.option("--model", help="Use the versions that this model pinned.")
_only = click.option("--only", "names", multiple=True, metavar="NAME", help="Just this feature. Repeatable.")
_retention = click.option(
    "--retention", metavar="DURATION", help="Drop a user's data after this long unwritten."
)


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Group)
def command() -> None:
    """Release features, fill their store, and make training data."""


def _with_store(function: Callable[..., None]) -> Callable[..., None]:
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


def _with_naming(function: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that describe logs, and passes `naming`."""

    @click.option("--events", type=_PATH, help="A CSV or Parquet log of events.")
    @click.option("--profiles", type=_PATH, help="A CSV or Parquet log of profiles.")
    @click.option("--user-column", default="user", show_default=True)
    @click.option("--time-column", default="time", show_default=True)
    @click.option(
        "--id-column", default="id", show_default=True, help="The events' own ids, if they have any."
    )
    @click.option("--time-zone", help="Of times that have no offset, such as UTC or Europe/Paris.")
    @functools.wraps(function)
    def wrapped(
        user_column: str, time_column: str, id_column: str, time_zone: str | None, **others: Any
    ) -> None:
        from mirach_features.offline.logs import Naming

        function(naming=Naming(user_column, time_column, id_column, time_zone), **others)

    return wrapped


@command.command(short_help="Compile and validate features.")
@click.argument("paths", nargs=-1, required=True, type=_PATH)
@_samples
@_only
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), help="Write each config to OUT/NAME.json."
)
def check(paths: Sequence[Path], samples: Path | None, names: Sequence[str], out: Path | None) -> None:
    """Compile and validate the features in Python files, JSON configs or folders."""
    import mirach_features

    definitions, faults = _definitions(paths, names)
    configs, more = mirach_features.check(definitions, _read_samples(samples))
    if out:
        out.mkdir(parents=True, exist_ok=True)
        for config in configs:
            (out / f"{config.name}.json").write_text(json.dumps(config.to_dict(), indent=2) + "\n")
    _table(("ok", config.name, config.version, config.type) for config in configs)
    _finish(faults + more)


@command.command()
@click.argument("paths", nargs=-1, required=True, type=_PATH)
@_samples
@_only
@_with_store
def deploy(paths: Sequence[Path], samples: Path | None, names: Sequence[str], store: Callable) -> None:
    """Put live each feature that passes. The others are reported."""
    registry = _registry(store)
    definitions, faults = _definitions(paths, names)
    done = registry.deploy(definitions, _read_samples(samples))
    outcomes = {"deployed": done.deployed, "unchanged": done.unchanged}
    _table((word, config.name, config.version) for word, configs in outcomes.items() for config in configs)
    _finish(faults + done.faults)


@command.command("list")
@click.argument("names", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="One config a line.")
@_with_store
def list_features(names: Sequence[str], as_json: bool, store: Callable) -> None:
    """Show the live features and who pins them. With NAMES, their earlier versions too."""
    registry = _registry(store)
    (configs, faults), pins = registry.live(list(names) or None), registry.pins()
    rows = [["NAME", "VERSION", "TYPE", "PINNED BY", *["EARLIER"] * bool(names)]]
    for config in configs:
        held = {model: versions[config.name] for model, versions in pins.items() if config.name in versions}
        models = [model if each == config.version else f"{model}@{each}" for model, each in held.items()]
        earlier = [" ".join(reversed(registry.past(config.name)))] if names else []
        rows.append([config.name, config.version, config.type, " ".join(models), *earlier])
    _table([[config.to_json().decode()] for config in configs] if as_json else rows)
    _finish(faults)


@command.command()
@click.argument("name")
@click.option("--to", "version", help="An earlier version, from `list NAME`. By default the one before.")
@_with_store
def rollback(name: str, version: str | None, store: Callable) -> None:
    """Return one feature to an earlier version."""
    click.echo(f"{name} is now at {_registry(store).rollback(name, version).version}")


@command.command()
@click.argument("name")
@_with_store
def remove(name: str, store: Callable) -> None:
    """Take one feature out of service, unless a model pins it."""
    _registry(store).remove(name)
    click.echo(f"removed {name}; rollback brings it back")


@command.command()
@click.argument("model")
@click.argument("names", nargs=-1, required=True)
@_with_store
def pin(model: str, names: Sequence[str], store: Callable) -> None:
    """Fix the live versions of these features for a model."""
    _table(("pinned", config.name, config.version) for config in _registry(store).pin(model, names))


@command.command()
@click.argument("model")
@_with_store
def unpin(model: str, store: Callable) -> None:
    """Release a retired model's features."""
    _registry(store).unpin(model)
    click.echo(f"unpinned {model}")


@command.command()
@click.argument("paths", nargs=-1, type=_PATH)
@_model
@_only
@click.option("--dot", is_flag=True, help="For Graphviz: pipe it to `dot -Tsvg`.")
@_with_store
def plan(paths: Sequence[Path], model: str | None, names: Sequence[str], dot: bool, store: Callable) -> None:
    """Draw the graph and what is shared. It is of the features in PATHS, or of the live ones."""
    from mirach_features import Plan
    from mirach_features.plan.drawing import as_dot, as_text

    configs, faults = _chosen(paths, model, names, store)
    click.echo((as_dot if dot else as_text)(Plan.of(configs)))
    _finish(faults)


@command.command()
@click.argument("user")
@click.option("--field", "fields", multiple=True, metavar="NAME=VALUE", help="Of the request. Repeatable.")
@click.option("--now", help="RFC 3339 or Unix seconds. By default the clock's time.")
@_model
@_only
@_with_store
def read(
    user: str,
    fields: Sequence[str],
    now: str | None,
    model: str | None,
    names: Sequence[str],
    store: Callable,
) -> None:
    """Print a user's features as JSON. Each missing one has its reason."""
    from mirach_features import Reader

    if not all("=" in field for field in fields):
        raise click.UsageError("--field takes NAME=VALUE")
    configs, faults = _chosen((), model, names, store)
    values = Reader(store(), features=configs, timeout_s=5).read(
        user, dict(f.split("=", 1) for f in fields), now
    )
    click.echo(json.dumps({"values": values.to_dict(), "missing": values.missing}))
    _finish(faults + list(filter(None, [values.store_error])))


@command.command()
@click.option("--kafka", "brokers", required=True, metavar="HOST:PORT[,...]")
@click.option("--kafka-properties", type=_FILE, help="Client settings, such as SASL and TLS.")
@click.option("--topic", required=True)
@click.option(
    "--group", default="mirach-features", show_default=True, help="Feeds in a group share the topic."
)
@click.option("--until-caught-up", is_flag=True, help="Exit at the end of the topic.")
@_retention
@_with_store
def feed(
    brokers: str,
    kafka_properties: Path | None,
    topic: str,
    group: str,
    until_caught_up: bool,
    store: Callable,
) -> None:
    """Keep Redis up to date from Kafka. The topic holds events, profiles and deletions."""
    from mirach_features.feed import Feed
    from mirach_protocol.kafka import Cluster

    cluster, target = Cluster.from_file(brokers, kafka_properties), store()
    target.revision()  # a wrong address should be told now, not at the first record
    running = Feed(cluster, topic, target, group, functools.partial(click.echo, err=True))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: running.stop())
    click.echo(f"feeding from {topic}", err=True)
    running.run(until_caught_up)
    click.echo(f"stored {running.stored:,} records, rejected {running.rejected:,}")
    raise SystemExit(int(until_caught_up and running.rejected > 0))


@command.command()
@_with_naming
@_retention
@_with_store
def load(events: Path | None, profiles: Path | None, naming: Any, store: Callable) -> None:
    """Fill Redis from logs, to start with the past in place."""
    from mirach_features.offline import logs
    from mirach_features.offline.tables import Table
    from mirach_features.stores.store import EVENTS, PROFILE, now_us

    if not (events or profiles):
        raise click.UsageError("give --events, --profiles or both")
    target, loaded = store(), []  # both are read first, so that a bad one changes nothing
    if events:
        loaded.append((events, EVENTS, logs.event_log(Table(events, "events"), naming)))
    if profiles:
        loaded.append(
            (profiles, PROFILE, logs.profile_log(Table(profiles, "profiles"), naming, None, now_us()))
        )
    for path, prefix, log in loaded:
        target.add(prefix, log, {})
        click.echo(f"loaded {len(log.users):,} users from {path}")


@command.command()
@click.argument("paths", nargs=-1, type=_PATH)
@click.option("--requests", required=True, type=_PATH, help="A CSV or Parquet log: one row for each result.")
@click.option(
    "--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help=".parquet or .csv"
)
@_model
@_only
@_with_naming
@_with_store
def backfill(
    paths: Sequence[Path], out: Path, model: str | None, names: Sequence[str], store: Callable, **logs: Any
) -> None:
    """Make point-in-time training data. It uses the features in PATHS, or the live ones."""
    from tqdm import tqdm

    from mirach_features.offline import output
    from mirach_features.offline.backfill import Backfill
    from mirach_features.plan.values import RUN_FAILURE

    if out.exists() and any(isinstance(log, Path) and out.samefile(log) for log in logs.values()):
        raise click.UsageError(f"--out would overwrite the log {out}")
    configs, faults = _chosen(paths, model, names, store)
    job = Backfill(configs, **logs)
    with tqdm(total=len(job), unit=" rows", disable=None) as progress:
        failures = output.write(job, out, progress.update)
    click.echo(f"wrote {len(job):,} rows of {len(configs):,} features to {out}")
    faults += [f"{name}: failed in {rows:,} of them: {RUN_FAILURE}" for name, rows in failures.items()]
    _finish([*faults, *(job.texts_in_numbers() if failures else ())])


@command.command("delete-user")
@click.argument("users", nargs=-1, required=True)
@_with_store
def delete_user(users: Sequence[str], store: Callable) -> None:
    """Erase users' histories and profiles. Replaying the topic does not bring them back."""
    target = store()
    for user in users:
        target.delete_user(user)
        click.echo(f"deleted {user}")


def _registry(store: Callable) -> "Registry":
    from mirach_features import Registry

    return Registry(store())


def _read_samples(path: Path | None) -> Any:
    from mirach_features import Samples

    if path is None:
        click.echo("without --samples, features are tried only on a user with no data", err=True)
    return path and Samples.from_file(path)


def _definitions(paths: Sequence[Path], names: Sequence[str]) -> tuple[list, list["Fault"]]:
    from mirach_features import read_definitions

    definitions, faults = read_definitions(paths)
    if not definitions and not faults:
        raise InvalidInput(f"no features in {', '.join(map(str, paths))}; mark each with @feature")
    return _named(definitions, names) if definitions else [], faults


def _named(features: list, names: Sequence[str]) -> list:
    from mirach_protocol.errors import unknown

    known = {str(each.name) for each in features}
    for name in set(names) - known:
        raise InvalidInput(unknown("feature", name, known))
    return [each for each in features if not names or each.name in names]


def _chosen(
    paths: Sequence[Path], model: str | None, names: Sequence[str], store: Callable
) -> tuple[list["Config"], list]:
    """The features in files, or a model's, or the live ones."""
    from mirach_features.release.check import compile_each

    if paths and model:
        raise click.UsageError("give files or --model, not both")
    if model:
        return _named(_registry(store).pinned(model), names), []
    if not paths:
        return _registry(store).live(list(names) or None)
    definitions, faults = _definitions(paths, names)
    configs, more = compile_each(definitions)
    return configs, faults + more


def _table(rows: Iterable[Sequence[str]]) -> None:
    listed = list(rows)
    widths = [max(map(len, column)) for column in zip(*listed, strict=True)]
    for row in listed:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def _finish(faults: Sequence[object]) -> None:
    for fault in faults:
        click.echo(str(fault), err=True)
    raise SystemExit(int(bool(faults)))
