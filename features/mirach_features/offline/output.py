"""A backfill as a Parquet or CSV file."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from mirach_features.offline.backfill import Backfill
from mirach_protocol.errors import InvalidInput


def write(backfill: Backfill, path: Path, on_rows: Callable[[int], object] = int) -> Counter[str]:
    """The file appears only once it is whole. Returns in how many rows each feature failed."""
    if (suffix := path.suffix.lower()) not in (".csv", ".parquet"):
        raise InvalidInput(f"{path}: expected a name that ends in .parquet or .csv")
    failures: Counter[str] = Counter()
    partial, writer = path.with_name(f".{path.name}.partial"), None
    try:
        with ExitStack() as stack:
            for start, batch in backfill.batches():
                table = backfill.table(start, batch)
                table = _flattened(table) if suffix == ".csv" else table
                if writer is None:
                    kind = pyarrow.csv.CSVWriter if suffix == ".csv" else pyarrow.parquet.ParquetWriter
                    writer = stack.enter_context(kind(str(partial), table.schema))
                writer.write_table(table)
                failures.update(batch.failure_counts())
                on_rows(len(batch))
        partial.replace(path)
    except (OSError, pa.ArrowException) as error:
        raise InvalidInput(f"{path}: {error}") from None
    finally:
        partial.unlink(missing_ok=True)
    return failures


def _flattened(table: pa.Table) -> pa.Table:
    """A sequence becomes the columns NAME.0, NAME.1 and so on."""
    columns: list[tuple[str, pa.ChunkedArray]] = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_fixed_size_list(column.type):
            columns += [(f"{name}.{at}", pc.list_element(column, at)) for at in range(column.type.list_size)]
        else:
            columns.append((name, column))
    for name, count in Counter(name for name, _ in columns).items():
        if count > 1:
            raise InvalidInput(f"two columns would be named {name!r}; rename one, or write Parquet")
    return pa.table(dict(columns))
