"""Bad input is refused alone, with its place and cause, before it reaches any backend."""

import copy
import subprocess
import sys
from datetime import datetime
from functools import reduce

import numpy as np
import pytest

from mirach import Index, InvalidRequest, InvalidSpec
from tests.engine.samples import LABELS, TYPES, ad, applied, ask, campaign
from tests.oracle import ATTRIBUTES, World
from tests.oracle import LABELS as WORLD_LABELS


def short(value):
    return value[:40] if isinstance(value, str) else ""


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (
            ad(1, "age in [1] and contry in [US]"),
            "targeting, column 16: unknown attribute 'contry'; did you mean 'country'?",
        ),
        (ad(1, "country in [US"), "targeting, column 15: expected ',' or ']', found the end"),
        (ad(1, "(" * 65 + "true" + ")" * 65), "the limit is 64 levels"),
        (ad(1, "age in [" + "1," * 100_000 + "1]"), "the limit is 100,000"),
        (ad(1, "true" + " " * 2**20), "the limit is 1 MiB"),
        (ad(1, None), "targeting is required"),
        (ad(1, "country in ['\ud800']"), "targeting, column 14: not valid Unicode"),
        (ad(1, embedding=[1, float("nan")]), "embedding: holds NaN"),
        (ad(1, embedding=np.array([1e39, 0])), "embedding: holds NaN, infinity or a number beyond float32"),
        (ad(1, embedding=[1, 2, 3]), "embedding: expected 2 numbers, got 3"),
        (ad(1, embedding=[1, "2"]), "embedding[1]: expected float, got str"),
        (ad(1, embedding=None), "embedding is required"),
        (ad(1, bias=1e39), "bias: holds NaN"),
        (ad(1, bidtype="cpm"), "unknown field 'bidtype'; did you mean 'bid_type'?"),
        (ad(1, bid=-0.1), "bid: expected a number that is finite and not negative"),
        (ad(1, bid=True), "bid: expected float, got bool"),
        (ad(1, bid_type="cpa"), "conversion_rate is required"),
        (ad(1, labels={"categry": "x"}), "labels: unknown label 'categry'; did you mean 'category'?"),
        (ad(1, labels={"width": 1.5}), "labels.width: expected a 64-bit integer"),
        (ad(1, start="2027-01-01T00:00:00"), "start: expected a time with an offset"),
        (ad(1, start=datetime(2027, 1, 1)), "start: expected a time with an offset"),
        (ad(1, end="01/02/2027"), "end: expected a time with an offset"),
        (ad(1, end=1_798_761_600_000), "use seconds, not ms"),
        (ad(1, start=20990102), "start: 20990102 looks like a date"),
        (ad(1, schedule=np.float32(1)), "schedule: expected object"),
        (ad(1, start=2, end=1), "end: is before start"),
        (ad(1, schedule={"time_zone": "Europe/Berlim", "windows": [{}]}), "did you mean 'Europe/Berlin'?"),
        (ad(1, schedule={"time_zone": "UTC", "windows": [{"start": "9pm"}]}), "schedule.windows[0].start"),
        (ad(2**63), "id: expected a whole number from 0 to 2^63-1"),
        (ad(float(2**53)), "id: expected a whole number"),
        (ad(True), "id: expected"),
        ({"targeting": "true"}, "id is required"),
        (campaign(1, pacing=-1), "pacing: expected a number"),
        (ad(1, type="campain"), "did you mean 'campaign'?"),
        ([1], "expected a record"),
    ],
    ids=short,
)
def test_a_bad_record_is_rejected_alone(record, reason):
    index = applied(Index(2, TYPES, LABELS), [ad(1, bid=3)])
    before = index.search(ask())
    report = index.apply([ad(2, "false"), record, ad(3, "false")])
    assert (report.applied, report.stale, [each.position for each in report.rejected]) == (2, 0, [1])
    assert reason in report.rejected[0].reason
    assert (len(index), index.search(ask())) == (3, before)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"k": 0}, "k: expected 1 to 16,384, got 0"),
        ({"k": None}, "k is required"),
        ({"k": 1.5}, "k: expected int, got float"),
        ({"experts": None}, "experts is required"),
        ({"experts": {"values": [[1, 0]] * 17}}, "expected 1 to 16 experts"),
        ({"experts": {"values": [1, 0]}}, "experts.values: expected a list of vectors"),
        ({"experts": {"values": [[1, 0, 0]]}}, "experts.values: expected 2 numbers each, got 3"),
        ({"experts": {"values": [[1, 0]], "keys": [[np.inf, 0]]}}, "experts.keys[0]: holds NaN"),
        ({"experts": {"values": [[1, 0]], "biases": [np.nan]}}, "experts.biases: holds NaN"),
        ({"experts": {"values": [[1, 0]], "biases": [1, 2]}}, "experts.biases: expected 1 numbers"),
        ({"attributes": {"contry": "CA"}}, "unknown attribute 'contry'; did you mean 'country'?"),
        ({"attributes": {"age": "thirty"}}, "attributes.age: expected a 64-bit integer"),
        ({"attributes": {"country": True}}, "attributes.country: expected a string"),
        ({"attributes": {"at": {"lat": 91, "lon": 0}}}, "attributes.at"),
        ({"attributes": {"interest": ["x"] * 10_001}}, "the limit is 10,000"),
        ({"withheld": ["agee"]}, "withheld: unknown attribute 'agee'"),
        ({"filter": "age in [1]"}, "filter, column 1: unknown label 'age'"),
        ({"exclude": {"ads": [-1]}}, "exclude.ads[0]: expected a whole number"),
        ({"exclude": {"ads": list(range(100_001))}}, "the limit is 100,000"),
        ({"exclude": {"campaign": [1]}}, "did you mean 'campaigns'?"),
        ({"floor": float("nan")}, "floor: expected a number"),
        ({"max_per_advertiser": 0}, "max_per_advertiser: expected 1 or more"),
        ({"rank_by": "bid"}, "rank_by: unknown value 'bid'"),
        ({"paths": {str(n): {} for n in range(65)}}, "65 paths; the limit is 64"),
        ({"paths": {"top": {"filter": "x"}}}, "paths['top']: filter, column 2"),
        ({"user": {"id": 1}, "experts": None}, "this index has no model"),
        ({"user": {"id": 1}}, "give experts or user, not both"),
    ],
    ids=short,
)
def test_a_bad_request_is_refused(fields, reason):
    with pytest.raises(InvalidRequest) as refusal:
        Index(2, TYPES, LABELS).search(ask() | fields)
    assert reason in str(refusal.value)


def test_nulls_numpy_values_and_undeclared_attributes_that_are_allowed():
    record = ad(
        np.int64(1), "age in [31]", np.array([1, 0]), bid=np.float32(2), version=None, labels={"width": None}
    )
    index = applied(Index(2, TYPES, LABELS), [record])
    user = {"age": np.int32(31), "interest": ("a", np.str_("b")), "country": np.str_("c"), "at": None}
    assert index.search(ask(np.int64(1), attributes=user, filter=None, paths=None)).ids == [1]
    assert index.search(ask(attributes={"age": 31, "country": np.str_("c")})).ids == [1]
    assert index.search(ask(attributes=user | {"mood": object()}, ignore_undeclared=True)).ids == [1]


JUNK = [
    None,
    True,
    -1,
    2**64,
    10**5000,
    1.5,
    float("nan"),
    "",
    "x",
    "\ud800",
    b"x",
    [],
    [[]],
    [None],
    {},
    {1: 2},
    {(1, 2): 3},
    {"x": {}},
    reduce(lambda inner, _: [inner], range(5000), []),
    np.str_("x"),
    np.int64(3),
    np.array([1.0, 2.0]),
    np.array(["x"]),
]


def damaged(world, data):
    data = parent = copy.deepcopy(data)
    while True:
        key = world.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (parent[key] and isinstance(parent[key], dict | list)) or world.random() < 0.3:
            parent[key] = world.choice(JUNK)
            return data
        parent = parent[key]


def test_junk_in_any_field_gets_an_answer_or_a_refusal():
    world, index = World(11), Index(7, ATTRIBUTES, WORLD_LABELS)
    report = index.apply(damaged(world, world.record()) for _ in range(3000))
    assert report.applied + report.stale + len(report.rejected) == 3000 > len(report.rejected) > 1500
    refused = 0
    for _ in range(2000):
        try:
            index.search(damaged(world, world.request()))
        except InvalidRequest as error:
            refused += bool(str(error).encode())
    assert 1000 < refused < 2000


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"dim": 0}, "dim: expected 1 to 1024"),
        (
            {"dim": 2, "attributes": {"age": "int"}},
            "attributes.age: unknown value 'int'; did you mean 'integer'?",
        ),
        ({"dim": 2, "labels": {"@x": "string"}}, "cannot be a name"),
        ({"dim": 2, "delete_retention": "a week"}, "deleteRetention: expected seconds or a duration"),
    ],
)
def test_a_bad_spec_is_refused(arguments, reason):
    with pytest.raises(InvalidSpec) as refusal:
        Index(**arguments)
    assert reason in str(refusal.value)


def test_the_cpu_engine_imports_neither_torch_nor_grpc():
    program = (
        "import sys, mirach; mirach.Index(2, backend='cpu'); print({'torch', 'grpc'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"
