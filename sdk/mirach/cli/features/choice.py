"""Which features a command works on: those in files, a model's, or the live ones."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mirach.cli.features.options import open_registry
from mirach_protocol.errors import InvalidInput

if TYPE_CHECKING:
    from mirach_features import Config, Fault


def definitions_in(paths: Sequence[Path], names: Sequence[str]) -> tuple[list, list["Fault"]]:
    from mirach_features import read_definitions

    definitions, faults = read_definitions(paths)
    if not definitions and not faults:
        raise InvalidInput(f"no features in {', '.join(map(str, paths))}; mark each with @feature")
    # A name that is not found may be in a file that failed, whose fault says more.
    return _named(definitions, names, must_exist=not faults), faults


def chosen_configs(
    paths: Sequence[Path], model: str | None, names: Sequence[str], store: Callable
) -> tuple[list["Config"], list]:
    """The features in files, or a model's, or the live ones."""
    from mirach_features.release.check import compile_each

    if paths and model:
        raise click.UsageError("give files or --model, not both")
    if model:
        return _named(open_registry(store).pinned(model), names), []
    if not paths:
        return open_registry(store).live(list(names) or None)
    definitions, faults = definitions_in(paths, names)
    configs, more = compile_each(definitions)
    return configs, faults + more


def _named(features: list, names: Sequence[str], must_exist: bool = True) -> list:
    from mirach_protocol.errors import unknown

    known = {str(each.name) for each in features}
    if must_exist and (absent := [name for name in names if name not in known]):
        raise InvalidInput(unknown("feature", absent[0], known))
    return [each for each in features if not names or each.name in names]
