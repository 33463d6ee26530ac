"""Arrow tables to rows, column by column.

This path takes only batches of plain, valid ads. Any other batch goes through the encoder record by record,
which has the last word on what is valid, and says why.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mirach_indexer import fields
from mirach_indexer.encoder import BATCH_BYTES, BATCH_RECORDS, Encoded, Encoder
from mirach_indexer.heads import PER_MILLE
from mirach_protocol import rows
from mirach_protocol.blobs import Blobs
from mirach_protocol.errors import InvalidInput, unknown
from mirach_protocol.facts import NO_FACTS
from mirach_protocol.records import BID_TYPES, SHAPES
from mirach_protocol.replies import Rejection
from mirach_protocol.scalars import ABSENT, EARLIEST_US, FLOAT32_MAX, LATEST_US, to_choice, to_time_us

_FIELDS = {field for shape in SHAPES.values() for field in shape.__struct_fields__}
_NOT_PLAIN = ("schedule", "pacing", "context")
_CPM, _CPC, _CPA = range(len(BID_TYPES))


class _NotPlain(Exception):
    pass


def encode_table(encoder: Encoder, table: pa.Table | pa.RecordBatch) -> Iterator[Encoded]:
    table = _checked(table)
    text_bytes = sum(table[name].nbytes for name in ("targeting", "features") if name in table.schema.names)
    size = max(1, min(BATCH_RECORDS, BATCH_BYTES * len(table) // (text_bytes + 1)))
    for batch in table.to_batches(size):
        try:
            encoded = _encode_plain(encoder, batch)
        except (_NotPlain, InvalidInput, pa.ArrowException):
            yield from encoder.encode(_records(batch))
        else:
            yield encoded


def table_records(table: pa.Table | pa.RecordBatch) -> Iterator[object]:
    """The rows, as `encode_table` reads them."""
    for batch in _checked(table).to_batches(BATCH_RECORDS):
        yield from _records(batch)


def _checked(table: pa.Table | pa.RecordBatch) -> pa.Table:
    table = table.select([name for name in table.schema.names if not name.startswith("__index_level_")])
    for name in table.schema.names:
        if name not in _FIELDS:
            raise InvalidInput(unknown("column", name, _FIELDS))
    return _in_microseconds(pa.table(table))


def _records(batch: pa.RecordBatch) -> Iterator[object]:
    try:
        yield from _python_values(batch)
    except InvalidInput:
        for row in range(len(batch)):
            # A value that Python cannot hold is left as an error, which rejects its own record.
            yield {name: _python_value(batch[name][row : row + 1]) for name in batch.schema.names}


def _python_value(column: pa.Array) -> object:
    try:
        return _python_values(column)[0]
    except InvalidInput as error:
        return error


def _python_values(data: pa.RecordBatch | pa.Array) -> list:
    try:
        return data.to_pylist(maps_as_pydicts="strict")
    except (KeyError, ValueError, OverflowError) as error:
        raise InvalidInput(str(error)) from None


def _in_microseconds(table: pa.Table) -> pa.Table:
    for at, field in enumerate(table.schema):
        if pa.types.is_timestamp(field.type) and field.type.unit == "ns":
            table = table.set_column(
                at, field.name, table[at].cast(pa.timestamp("us", field.type.tz), safe=False)
            )
    return table


def _encode_plain(encoder: Encoder, batch: pa.RecordBatch) -> Encoded:
    given = {name: batch[name] for name in batch.schema.names if batch[name].null_count < len(batch)}
    _require(not given.keys() & _NOT_PLAIN)
    _require(all(name in given and not given[name].null_count for name in ("id", "targeting", encoder.takes)))

    def numbers(name: str, default: float, *kinds: Callable[[pa.DataType], bool]) -> Any:
        if name not in given:
            return default
        _require(any(is_kind(given[name].type) for is_kind in kinds))
        return given[name].cast(pa.scalar(default).type).fill_null(default).to_numpy(zero_copy_only=False)

    def converted(name: str, default: int, convert: Callable[[Any], int]) -> Any:
        if name not in given:
            return default
        column = given[name].dictionary_encode()
        distinct = [convert(value) for value in _python_values(column.dictionary)]
        return np.array([*distinct, default])[column.indices.cast(pa.int64()).fill_null(-1).to_numpy()]

    heads = np.zeros(len(batch), rows.AD)
    for name in ("id", "version", "campaign_id", "advertiser_id"):
        heads[name] = numbers(name, ABSENT, pa.types.is_integer)
        _require(name not in given or pc.min(given[name]).as_py() >= 0)
    heads["paused"] = numbers("paused", False, pa.types.is_boolean)
    _require(not np.any(numbers("deleted", False, pa.types.is_boolean)))
    _require(not np.any(converted("type", False, lambda value: value != "ad")))
    heads["start_us"] = converted("start", EARLIEST_US, lambda value: to_time_us(value, "start"))
    heads["end_us"] = converted("end", LATEST_US, lambda value: to_time_us(value, "end"))
    _require((heads["start_us"] <= heads["end_us"]).all())

    real = pa.types.is_integer, pa.types.is_floating
    bid, rate, bias = (
        numbers("bid", 1.0, *real),
        numbers("conversion_rate", 0.0, *real),
        numbers("bias", 0.0, *real),
    )
    _require(
        np.all((bid >= 0) & (bid <= FLOAT32_MAX) & (rate >= 0) & (rate <= 1) & (abs(bias) <= FLOAT32_MAX))
    )
    bid_type = converted(
        "bid_type", _CPC, lambda value: BID_TYPES.index(to_choice(str(value), "", BID_TYPES))
    )
    has_rate = "conversion_rate" in given and given["conversion_rate"].is_valid().to_numpy(
        zero_copy_only=False
    )
    _require(np.all((bid_type != _CPA) | has_rate))
    heads["price"] = (
        np.where(bid_type == _CPM, bid, PER_MILLE * bid * np.where(bid_type == _CPA, rate, 1.0)) + 0.0
    )
    heads["is_cpm"], heads["bias"] = bid_type == _CPM, bias

    labels = _labels(encoder, given.get("labels"), len(batch))
    if encoder.takes == "features":
        features = [fields.pack(each, "features") for each in _python_values(given["features"])]
        matrix = np.zeros((len(batch), encoder.spec.dim), np.float32)
    else:
        features, matrix = [], _matrix(given["embedding"], encoder.spec.dim)
    ads, errors = encoder.ad_rows(heads, _texts(given["targeting"]), labels, matrix)
    rejected = [Rejection(*pair) for pair in sorted(errors.items())]
    return Encoded(rows.Rows(ads, reasons=errors), rejected, len(batch), {"ad": range(len(batch))}, features)


def _require(condition: Any) -> None:
    if not condition:
        raise _NotPlain


def _texts(column: pa.Array) -> Blobs:
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    _require(column.type in (pa.string(), pa.large_string(), pa.string_view()))
    column = column.cast(pa.large_string())
    column.validate(full=True)
    _, offsets, data = column.buffers()
    ends = np.frombuffer(offsets, np.int64)[column.offset : column.offset + len(column) + 1]
    return Blobs(
        np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]].copy(), ends[:-1] - ends[0], np.diff(ends)
    )


def _labels(encoder: Encoder, column: pa.Array | None, count: int) -> Blobs:
    if column is None:
        return Blobs.one(NO_FACTS).take(np.zeros(count, np.int64))
    _require(pa.types.is_struct(column.type) or pa.types.is_map(column.type))
    return Blobs.of(
        [encoder.labels.pack(labels) if labels else NO_FACTS for labels in _python_values(column)]
    )


def _matrix(column: pa.Array, dim: int) -> np.ndarray:
    _require(hasattr(column, "value_lengths") and not pa.types.is_map(column.type))
    _require(pa.types.is_floating(column.type.value_type))
    numbers = column.flatten()
    _require(pc.all(pc.equal(column.value_lengths(), dim)).as_py() and not numbers.null_count)
    with np.errstate(over="ignore"):  # to infinity, which quantising refuses
        return numbers.to_numpy().astype(np.float32).reshape(-1, dim)
