"""The commands that fix a model's versions."""

from collections.abc import Callable, Sequence

import click

from mirach.cli.features.options import open_registry, with_store
from mirach.cli.features.printing import print_table


@click.command()
@click.argument("model")
@click.argument("names", nargs=-1, required=True)
@with_store
def pin(model: str, names: Sequence[str], store: Callable) -> None:
    """Fix the live versions of these features for a model."""
    print_table(("pinned", config.name, config.version) for config in open_registry(store).pin(model, names))


@click.command()
@click.argument("model")
@with_store
def unpin(model: str, store: Callable) -> None:
    """Release a retired model's features."""
    open_registry(store).unpin(model)
    click.echo(f"unpinned {model}")
