"""The commands that compute features, online and offline."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from mirach.cli._options import PATH
from mirach.cli.features.choice import chosen_configs
from mirach.cli.features.options import only_option, pinned_option, with_naming, with_store
from mirach.cli.features.printing import finish


@click.command()
@click.argument("user")
@click.option("--field", "fields", multiple=True, metavar="NAME=VALUE", help="Of the request. Repeatable.")
@click.option("--now", help="RFC 3339 or Unix seconds. By default the clock's time.")
@pinned_option
@only_option
@with_store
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
    configs, faults = chosen_configs((), model, names, store)
    values = Reader(store(), features=configs, timeout_s=5).read(
        user, dict(f.split("=", 1) for f in fields), now
    )
    click.echo(json.dumps({"values": values.to_dict(), "missing": values.missing}))
    finish(faults + list(filter(None, [values.store_error])))


@click.command()
@click.argument("paths", nargs=-1, type=PATH)
@click.option("--requests", required=True, type=PATH, help="A CSV or Parquet log: one row for each result.")
@click.option(
    "--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help=".parquet or .csv"
)
@pinned_option
@only_option
@with_naming
@with_store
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
    configs, faults = chosen_configs(paths, model, names, store)
    job = Backfill(configs, **logs)
    with tqdm(total=len(job), unit=" rows", disable=None) as progress:
        failures = output.write(job, out, progress.update)
    click.echo(f"wrote {len(job):,} rows of {len(configs):,} features to {out}")
    faults += [f"{name}: failed in {rows:,} of them: {RUN_FAILURE}" for name, rows in failures.items()]
    finish([*faults, *job.texts_in_numbers()])
