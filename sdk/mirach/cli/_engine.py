"""Where a command sends its requests: to an index that it loads, or to a server."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import click

from mirach.cli._inputs import Command, Problems, index_options, load, objects_in, open_index
from mirach_protocol.errors import InvalidInput

Answer = TypeVar("Answer")


def engine_options(command: Command) -> Command:
    """Gives a command the keyword arguments of `open_engine`."""
    return index_options(command)


def open_engine(
    problems: Problems, spec_file: str | None, ad_files: tuple[str, ...], backend: str, threads: int | None
) -> Any:
    """Has `search` and `explain`."""
    index = open_index(spec_file, backend, threads)
    if not ad_files:
        raise click.UsageError("Missing option '--ads'.")
    load(index, ad_files, problems)
    return index


def answers(
    file: str, ask: Callable[[Any], Answer], problems: Problems
) -> Iterator[tuple[int, Answer | InvalidInput]]:
    """For each request in a file, its line and its answer or error. Errors are reported too."""
    for line, request in objects_in(file):
        try:
            if isinstance(request, InvalidInput):
                raise request
            yield line, ask(request)
        except InvalidInput as error:
            problems.report(file, line, error)
            yield line, error


def titled(place: str, answer: Any) -> list[tuple[str, Any]]:
    """A reply or explanation, or each of its paths, with a heading."""
    return [(f"{place}, path {name!r}", path) for name, path in answer.paths.items()] or [(place, answer)]
