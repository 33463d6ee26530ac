import functools
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from mirach.cli._inputs import FILE, Problems, is_parquet, objects_in, progress
from mirach.cli._kafka import seconds_option, spec_option, topic_options
from mirach_protocol.errors import InvalidInput

if TYPE_CHECKING:
    from mirach.publisher import Publisher

_RECORDS_PER_REPORT = 16_384


@click.command()
@click.argument("files", metavar="FILE...", type=FILE, nargs=-1, required=True)
@spec_option
@topic_options
@click.option("--wait", is_flag=True, help="Return only once every ready replica serves the changes.")
@seconds_option("--timeout", 90, "For Kafka to take a record, and for --wait.")
def command(
    files: tuple[str, ...], spec_file: str, kafka_properties: str | None, wait: bool, **options: Any
) -> None:
    """Check records and send them to Kafka. A FILE is JSON Lines or Parquet, or - for standard input."""
    from confluent_kafka import KafkaException

    from mirach.publisher import Publisher
    from mirach_protocol import telemetry
    from mirach_protocol.kafka import read_properties

    problems, properties = Problems(), read_properties(kafka_properties) if kafka_properties else None
    try:
        with telemetry.start("mirach-publish"):
            publisher = Publisher(spec_file, properties=properties, **options)
            published = sum(_publish(publisher, file, problems) for file in files)
            click.echo(f"published {_counted(published, 'record')}, rejected {problems.count:,}")
            if wait:
                replicas = publisher.wait(functools.partial(click.echo, err=True))
                served = f"served by {_counted(len(replicas), 'replica')}"
                click.echo(served if replicas else "indexed, but no replica is ready")
    except (ConnectionError, TimeoutError) as error:
        raise click.ClickException(str(error)) from None
    except KafkaException as error:
        raise click.ClickException(f"Kafka: {error.args[0].str()}") from None
    problems.exit()


def _publish(publisher: "Publisher", file: str, problems: Problems) -> int:
    records: Iterator[tuple[int, Any]] = _rows_in(file) if is_parquet(file) else objects_in(file)
    published = 0
    with progress(file, "records") as bar:
        while part := list(islice(records, _RECORDS_PER_REPORT)):
            report = publisher.publish(record for _, record in part)
            for rejection in report.rejected:
                problems.report(file, part[rejection.position][0], rejection.reason)
            published += report.published
            bar.update(len(part))
    return published


def _rows_in(file: str) -> Iterator[tuple[int, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20) as parquet:
            columns = [name for name in parquet.schema_arrow.names if not name.startswith("__index_level_")]
            batches = parquet.iter_batches(2048, columns=columns)
            yield from enumerate(
                (row for each in batches for row in each.to_pylist(maps_as_pydicts="strict")), 1
            )
    except (pyarrow.ArrowException, OSError, KeyError, ValueError, OverflowError) as error:
        raise InvalidInput(f"{file}: {error}") from None


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
