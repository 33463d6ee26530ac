import sys
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import click

from mirach.cli._inputs import (
    Problems,
    in_parts,
    is_parquet,
    objects_in,
    open_parquet,
    progress,
    say,
)
from mirach.cli._kafka import topic_options
from mirach.cli._options import FILE_OR_INPUT, seconds_option, spec_option

if TYPE_CHECKING:
    from mirach.publisher import Publisher, PublishReport


@click.command()
@click.argument("files", metavar="FILE...", type=FILE_OR_INPUT, nargs=-1, required=True)
@spec_option()
@topic_options()
@click.option("--wait", is_flag=True, help="Return only once every ready replica serves the changes.")
@seconds_option("--timeout", 90, "For Kafka to take a record, and for --wait.")
def command(
    files: tuple[str, ...], spec_file: str, kafka_properties: str | None, wait: bool, **options: Any
) -> None:
    """Check records and send them to Kafka. A FILE is JSON or Parquet, or - for standard input."""
    from confluent_kafka import KafkaException

    from mirach.publisher import Publisher
    from mirach_protocol import telemetry
    from mirach_protocol.kafka import cause_of, read_properties

    problems, properties = Problems(), read_properties(kafka_properties) if kafka_properties else None
    try:
        with telemetry.start("mirach-publish"):
            publisher = Publisher(
                spec_file,
                properties=properties,
                on_warning=lambda warning: say(f"Warning: {warning}"),
                remembered=sys.maxsize if wait else 0,
                **options,
            )
            lines, published, is_unread = _Lines(), 0, False
            for file in files:
                for report, numbers in _publish(publisher, file, problems):
                    published, is_unread = published + report.published, bool(report.warning)
                    if wait:
                        lines.add(file, numbers)
            unread = f", but no index reads topic {options['topic']}" * is_unread
            click.echo(f"published {_counted(published, 'record')}, rejected {problems.count:,}{unread}")
            if wait:
                _wait(publisher, lines, problems)
    except (ConnectionError, TimeoutError, KafkaException) as error:
        raise click.ClickException(cause_of(error)) from None
    problems.exit()


class _Lines:
    """The file and line of each record given to the publisher."""

    def __init__(self) -> None:
        self._numbers = array("q")
        self._files: list[tuple[int, str]] = []  # from this position on

    def add(self, file: str, numbers: list[int]) -> None:
        self._files.append((len(self._numbers), file))
        self._numbers.extend(numbers)

    def at(self, position: int) -> tuple[str, int]:
        _, file = self._files[bisect_right(self._files, position, key=itemgetter(0)) - 1]
        return file, self._numbers[position]


def _publish(
    publisher: "Publisher", file: str, problems: Problems
) -> Iterator[tuple["PublishReport", list[int]]]:
    """Each part's report, and its records' line numbers."""
    records: Iterator[tuple[int, Any]] = _rows_in(file) if is_parquet(file) else objects_in(file)
    with progress(file, "records") as bar:
        for part, numbers in in_parts(records):
            report = publisher.publish(part)
            for rejection in report.rejected:
                problems.report(file, numbers[rejection.position], rejection.reason)
            bar.update(len(numbers))
            yield report, numbers


def _wait(publisher: "Publisher", lines: _Lines, problems: Problems) -> None:
    report = publisher.wait(say)
    for rejection in report.rejected:
        problems.report(*lines.at(rejection.position), rejection.reason)
    served = f"served by {_counted(len(report.replicas), 'replica')}"
    outcome = served if report.replicas else "indexed, but no replica is ready"
    if report.rejected:
        outcome = f"the indexer rejected {_counted(len(report.rejected), 'record')}; any others are {outcome}"
    click.echo(outcome)


def _rows_in(file: str) -> Iterator[tuple[int, Any]]:
    from mirach_indexer.columns import table_records

    with open_parquet(file) as parquet:
        yield from enumerate(chain.from_iterable(map(table_records, parquet.iter_batches(2048))), 1)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
