"""The commands that show features and their graph."""

from collections.abc import Callable, Sequence
from pathlib import Path

import click

from mirach.cli._options import PATH, json_option
from mirach.cli.features.choice import chosen_configs
from mirach.cli.features.options import only_option, open_registry, pinned_option, with_store
from mirach.cli.features.printing import finish, print_table


@click.command("list")
@click.argument("names", nargs=-1)
@json_option(help="One config a line.")
@with_store
def list_features(names: Sequence[str], as_json: bool, store: Callable) -> None:
    """Show the live features and who pins them. With NAMES, their earlier versions too."""
    registry = open_registry(store)
    (configs, faults), pins = registry.live(list(names) or None), registry.pins()
    rows = [["NAME", "VERSION", "TYPE", "PINNED BY", *["EARLIER"] * bool(names)]]
    for config in configs:
        held = {model: versions[config.name] for model, versions in pins.items() if config.name in versions}
        models = [model if each == config.version else f"{model}@{each}" for model, each in held.items()]
        earlier = [" ".join(reversed(registry.past(config.name)))] if names else []
        rows.append([config.name, config.version, config.type, " ".join(models), *earlier])
    print_table([[config.to_json().decode()] for config in configs] if as_json else rows)
    finish(faults)


@click.command()
@click.argument("paths", nargs=-1, type=PATH)
@pinned_option
@only_option
@click.option("--dot", is_flag=True, help="For Graphviz: pipe it to `dot -Tsvg`.")
@with_store
def plan(paths: Sequence[Path], model: str | None, names: Sequence[str], dot: bool, store: Callable) -> None:
    """Draw the graph and what is shared. It is of the features in PATHS, or of the live ones."""
    from mirach_features import Plan
    from mirach_features.plan.drawing import as_dot, as_text

    configs, faults = chosen_configs(paths, model, names, store)
    click.echo((as_dot if dot else as_text)(Plan.of(configs)))
    finish(faults)
