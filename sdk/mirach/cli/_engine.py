"""Where a command sends its requests: to an index that it loads, or to a server."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import click

from mirach.cli._inputs import Command, Problems, index_options, load, objects_in, open_index
from mirach.cli._target import client_tls_options, open_client
from mirach.cli._users import UserSources, user_options
from mirach_protocol.errors import InvalidInput
from mirach_protocol.replies import source_of

if TYPE_CHECKING:
    from mirach_protocol.wire.channels import Tls

Answer = TypeVar("Answer")


def engine_options(command: Command) -> Command:
    """Gives a command the keyword arguments of `open_engine`."""
    target = click.option(
        "--target", metavar="HOST:PORT", help="A node or router, in place of --index and --ads."
    )
    return index_options(user_options(target(client_tls_options()(command))))  # type: ignore[return-value]


def open_engine(
    problems: Problems,
    spec_file: str | None,
    ad_files: tuple[str, ...],
    backend: str,
    threads: int | None,
    users: UserSources,
    target: str | None,
    tls: "Tls | None",
) -> Any:
    """Has `search` and `explain`."""
    if target is not None:
        if spec_file or ad_files or threads or backend != "auto" or users.model or users.has_logs:
            raise click.UsageError(
                "--target uses the server's index: drop --index, --ads, --model, --events and the like."
            )
        return open_client(target, tls)
    if tls:
        raise click.UsageError("The TLS options need --target.")
    index = open_index(spec_file, backend, threads, users)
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
    place = f"{place} {source_of(answer)}".rstrip()
    return [(f"{place}, path {name!r}", path) for name, path in answer.paths.items()] or [(place, answer)]
