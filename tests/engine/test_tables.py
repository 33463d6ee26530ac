"""Arrow tables give what their rows would give as records."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest

from mirach import Index
from tests.engine.samples import LABELS, TYPES, ask
from tests.oracle import ATTRIBUTES, World

PLAIN = {
    "id": [1, 2, 3],
    "targeting": ["true", "age in [30..]", "country not in ['Ö']"],
    "embedding": [[1.0, 0.0], [0.5, 0.5], [0.0, 0.0]],
}


def assert_same_as_records(table, dim=2, types=TYPES, requests=None):
    by_column, by_record = Index(dim, types, LABELS), Index(dim, types, LABELS)
    report = by_column.apply_table(table)
    assert report == by_record.apply(table.to_pylist(maps_as_pydicts="strict"))
    for request in requests or [ask(attributes={"age": 31}, now=100), ask(filter="width in [300]")]:
        assert by_column.search(request | {"details": True}) == by_record.search(request | {"details": True})
    return report


@pytest.mark.parametrize(
    ("columns", "rejected"),
    [
        ({}, []),
        ({"targeting": pa.array(PLAIN["targeting"]).dictionary_encode()}, []),
        ({"targeting": pa.array(PLAIN["targeting"], pa.large_string()), "type": ["ad", None, "ad"]}, []),
        ({"embedding": pa.array(PLAIN["embedding"], pa.list_(pa.float32(), 2))}, []),
        ({"embedding": [[1, 0], [2, 1], [0, 0]], "id": ["1", "2", "3"]}, []),
        ({"bid": [2, None, 0], "bid_type": ["CPM", None, "cpa"], "conversion_rate": [None, None, 0.5]}, []),
        ({"advertiser_id": [2**63 - 1, None, 0], "version": [None, 1, 2], "paused": [True, None, False]}, []),
        ({"advertiser_id": [5.0, None, 7.0]}, []),
        ({"start": [datetime.fromtimestamp(101, UTC), None, None], "end": [None, 100, 101]}, []),
        ({"labels": [{"width": 300, "category": ["a"]}, None, {"width": None}]}, []),
        ({"labels": pa.array([{"width": 300}, {}, None], pa.map_(pa.string(), pa.int64()))}, []),
        ({"id": [1, 1, 3], "deleted": [None, True, None]}, []),
        ({"id": pa.array([1, 2**63, 3], pa.uint64())}, [1]),
        ({"id": [1, -2, None]}, [1, 2]),
        ({"targeting": ["true", "oops", None]}, [1, 2]),
        ({"targeting": ["true", "", "oops"], "paused": [True] * 3}, [1, 2]),
        ({"embedding": [[1.0, 0.0], [float("nan"), 0.0], [1e39, 0.0]]}, [1, 2]),
        ({"embedding": [[1.0], [1.0, 2.0, 3.0], [1.0, None]]}, [0, 1, 2]),
        ({"bid": [1.0, float("nan"), -1.0]}, [1, 2]),
        ({"bid_type": ["cpm", "cpa", "cpx"]}, [1, 2]),
        ({"start": [datetime(2027, 1, 1), None, None]}, [0]),
    ],
)
def test_column_types(columns, rejected):
    report = assert_same_as_records(pa.table(PLAIN | columns))
    assert [each.position for each in report.rejected] == rejected


def test_a_long_sliced_table():
    world = World(3)
    texts = [world.expression(ATTRIBUTES, 2) for _ in range(500)]
    columns = {"id": range(5000), "targeting": texts * 10, "embedding": [world.vector() for _ in range(5000)]}
    table = pa.table(columns | {"bid": [-1.0 if row == 4000 else 1.0 for row in range(5000)]}).slice(7)
    requests = [
        {"k": 50, "experts": world.experts(), "attributes": world.facts(ATTRIBUTES)} for _ in range(3)
    ]
    assert [each.position for each in assert_same_as_records(table, 7, ATTRIBUTES, requests).rejected] == [
        3993
    ]


@pytest.mark.parametrize(
    ("columns", "rejected"),
    [
        ({"start": pa.array([1, None, 10**18 + 1], pa.timestamp("ns", "UTC"))}, []),
        ({"start": pa.array([1, 1_798_761_600_000, None], pa.timestamp("s", "UTC"))}, [1]),
        (
            {"labels": pa.array([[], [("width", 1), ("width", 2)], None], pa.map_(pa.string(), pa.int64()))},
            [1],
        ),
        ({"embedding": pa.array([[("a", 1.0)]] * 3, pa.map_(pa.string(), pa.float32()))}, [0, 1, 2]),
    ],
)
def test_a_value_that_python_cannot_hold_costs_only_its_row(columns, rejected):
    report = Index(2, TYPES, LABELS).apply_table(pa.table(PLAIN | columns))
    assert ([each.position for each in report.rejected], report.applied) == (rejected, 3 - len(rejected))


def test_an_unknown_column_is_named():
    with pytest.raises(ValueError, match="unknown column 'bids'; did you mean 'bid'"):
        Index(2, TYPES).apply_table(pa.table(PLAIN | {"bids": [1, 2, 3]}))
