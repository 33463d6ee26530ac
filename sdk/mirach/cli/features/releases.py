"""The commands that check features and change which are live."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from mirach.cli._options import PATH
from mirach.cli.features.choice import definitions_in
from mirach.cli.features.options import only_option, open_registry, samples_option, with_store
from mirach.cli.features.printing import finish, print_table


@click.command(short_help="Compile and validate features.")
@click.argument("paths", nargs=-1, required=True, type=PATH)
@samples_option
@only_option
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), help="Write each config to OUT/NAME.json."
)
def check(paths: Sequence[Path], samples: Path | None, names: Sequence[str], out: Path | None) -> None:
    """Compile and validate the features in Python files, JSON configs or folders."""
    import mirach_features

    definitions, faults = definitions_in(paths, names)
    configs, more = mirach_features.check(definitions, _read_samples(samples))
    if out:
        out.mkdir(parents=True, exist_ok=True)
        for config in configs:
            (out / f"{config.name}.json").write_text(json.dumps(config.to_dict(), indent=2) + "\n")
    print_table(("ok", config.name, config.version, config.type) for config in configs)
    finish(faults + more)


@click.command()
@click.argument("paths", nargs=-1, required=True, type=PATH)
@samples_option
@only_option
@with_store
def deploy(paths: Sequence[Path], samples: Path | None, names: Sequence[str], store: Callable) -> None:
    """Put live each feature that passes. The others are reported."""
    registry = open_registry(store)
    definitions, faults = definitions_in(paths, names)
    done = registry.deploy(definitions, _read_samples(samples))
    outcomes = {"deployed": done.deployed, "unchanged": done.unchanged}
    print_table(
        (word, config.name, config.version) for word, configs in outcomes.items() for config in configs
    )
    finish(faults + done.faults)


@click.command()
@click.argument("name")
@click.option("--to", "version", help="An earlier version, from `list NAME`. By default the one before.")
@with_store
def rollback(name: str, version: str | None, store: Callable) -> None:
    """Return one feature to an earlier version."""
    click.echo(f"{name} is now at {open_registry(store).rollback(name, version).version}")


@click.command()
@click.argument("name")
@with_store
def remove(name: str, store: Callable) -> None:
    """Take one feature out of service, unless a model pins it."""
    open_registry(store).remove(name)
    click.echo(f"removed {name}; rollback brings it back")


def _read_samples(path: Path | None) -> Any:
    from mirach_features import Samples

    if path is None:
        click.echo("without --samples, features are tried only on a user with no data", err=True)
    return path and Samples.from_file(path)
