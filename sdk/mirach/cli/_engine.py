"""Where a command sends its requests: to an index that it loads, or to a server."""

import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import click

from mirach.cli._inputs import Problems, announce_compiling, load, objects_in, say
from mirach.cli._options import FILE_OR_INPUT, backend_option, spec_option, together
from mirach.cli._target import client_tls_options, open_client
from mirach.cli._users import UserSources, user_options
from mirach_protocol.errors import InvalidInput
from mirach_protocol.replies import source_of

if TYPE_CHECKING:
    from mirach.index import Index
    from mirach_protocol.wire.channels import Tls

Answer = TypeVar("Answer")

index_options = together(
    spec_option(required=False),
    click.option(
        "--ads",
        "ad_files",
        type=FILE_OR_INPUT,
        multiple=True,
        help="Records, as JSON or Parquet. Repeatable.",
    ),
    backend_option,
    click.option("--threads", type=click.IntRange(1), help="CPU threads for one search.  [default: all]"),
    user_options,
)
engine_options = together(  # the keyword arguments of `open_engine`
    index_options,
    click.option("--target", metavar="HOST:PORT", help="A node or router, in place of --index and --ads."),
    client_tls_options(),
)


def open_index(spec_file: str | None, backend: str, threads: int | None, users: UserSources) -> "Index":
    from mirach.index import Index
    from mirach_node.towers import open_model
    from mirach_protocol.spec import read_spec

    if spec_file is None:
        raise click.UsageError("Missing option '--index'.")
    if sys.stderr.isatty():
        announce_compiling()
    if (folder := users.model or read_spec(spec_file).model) is None:
        if users.has_logs or users.names_redis:
            raise click.UsageError(
                "--events, --profiles and --redis need a model: give --model, or one in the spec."
            )
        return Index.from_file(spec_file, backend, threads)
    store = users.store_for(model := open_model(folder))
    return Index.from_file(
        spec_file, backend, threads, model=model, store=store, store_timeout_s=users.store_timeout_s
    )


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
    line = 0
    for line, request in objects_in(file):
        try:
            if isinstance(request, InvalidInput):
                raise request
            yield line, ask(request)
        except InvalidInput as error:
            problems.report(file, line, error)
            yield line, error
    if not line:
        say(f"{file}: has no requests")


def titled(place: str, answer: Any) -> list[tuple[str, Any]]:
    """A reply or explanation, or each of its paths, with a heading."""
    place = f"{place} {source_of(answer)}".rstrip()
    return [(f"{place}, path {name!r}", path) for name, path in answer.paths.items()] or [(place, answer)]
