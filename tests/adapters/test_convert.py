"""`mirach convert`, the manual's example, and damaged input."""

import contextlib
import json
import random
from pathlib import Path

import pytest
from click.testing import CliRunner

from mirach import Index
from mirach.adapters import ATTRIBUTES, creative_labels, from_meta, from_openrtb
from mirach.cli import main
from mirach_protocol.errors import InvalidInput

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/openrtb"
OPENRTB = ["openrtb", "--index", EXAMPLE / "index.yaml", "--request", EXAMPLE / "user.json"]
BID = json.loads((EXAMPLE / "bid-request.json").read_text())
ADS = [json.loads(line) for line in (EXAMPLE / "ads.jsonl").read_text().splitlines()]
JUNK = [
    None,
    True,
    0,
    -1,
    1.5,
    1e300,
    10**30,
    "",
    "x",
    "1",
    "'",
    "]",
    "é\n",
    "a,b",
    "{}",
    [],
    [[]],
    [None],
    {},
    {"id": 1},
]


def convert(*arguments):
    return CliRunner().invoke(main, ["convert", *map(str, arguments)], catch_exceptions=False)


def test_the_example_converts_and_searches():
    index = Index.from_file(EXAMPLE / "index.yaml")
    assert (
        index.apply(map(json.loads, convert("ads", EXAMPLE / "ads.jsonl").stdout.splitlines())).applied == 7
    )
    paths = index.search(json.loads(convert(*OPENRTB, EXAMPLE / "bid-request.json").stdout)).paths
    assert {name: list(path.ids) for name, path in paths.items()} == {
        "sidebar": [2, 1, 5],
        "sidebar@6.0": [7],
        "preroll": [6],
    }


@pytest.mark.parametrize(
    "text",
    [
        '{"age_min": 21}\n{"age_min": 30}',
        '\ufeff{\r\n"age_min": 21\r\n}\r\n\r\n{"age_min": 30}\r\n',
        '[{"age_min": 21},\n {"age_min": 30}]',
    ],
)
def test_files_are_read_however_they_were_saved(tmp_path, text):
    (tmp_path / "specs.json").write_bytes(text.encode())
    assert convert("meta", tmp_path / "specs.json").stdout == "age in [21..]\nage in [30..]\n"


def test_a_bad_object_is_reported_with_its_line_and_the_rest_converted(tmp_path):
    (path := tmp_path / "specs.jsonl").write_text(
        '{"age_min": 21}\n{"age_min":\n{"genders": 7}\n5\n{"age_min": 30}\n'
    )
    result = convert("meta", path)
    assert (result.exit_code, result.stdout) == (1, "age in [21..]\nage in [30..]\n")
    assert [line.split(": ")[0] for line in result.stderr.splitlines()] == [
        f"{path}:{line}" for line in (2, 3, 4)
    ]


def test_options_reach_the_adapters(tmp_path):
    (tmp_path / "trees.json").write_text('{"7": {"2": "1"}}')
    (tmp_path / "places.json").write_text('{"cities": {"5": [1.5, 2]}}')
    bid = {"imp": {"id": 1, "banner": {}, "bidfloor": 2}, "cattax": 7, "bcat": 1, "regs": {"gdpr": 1}, "x": 1}
    (tmp_path / "bid.json").write_text(json.dumps(bid))
    options = "--currency", "EUR", "--rate", "USD", "0.5", "--consent", "--ignore", "x"
    request = json.loads(
        convert(*OPENRTB, *options, "--taxonomies", tmp_path / "trees.json", tmp_path / "bid.json").stdout
    )
    assert request["paths"]["1"]["floor"] == 1 and "withheld" not in request
    assert "category not in ['7:1', '7:2']" in request["paths"]["1"]["filter"]
    (tmp_path / "spec.json").write_text('{"geo_locations": {"cities": [{"key": 5, "radius": 10}]}}')
    expression = convert("meta", "--places", tmp_path / "places.json", tmp_path / "spec.json").stdout
    assert expression == "location within [1.5, 2, 10mi] and age in [18..]\n"


def damaged(data, chance):
    """A copy in which one value, somewhere, is junk."""
    if not isinstance(data, dict | list) or not data or chance.random() < 0.1:
        return chance.choice(JUNK)
    copy, key = data.copy(), chance.choice(list(data) if isinstance(data, dict) else range(len(data)))
    copy[key] = damaged(data[key], chance)
    return copy


def survivors(adapter, data):
    chance, results = random.Random(1), []
    for _ in range(400):
        with contextlib.suppress(InvalidInput):
            results.append(adapter(damaged(data, chance)))
    assert 40 < len(results) < 400
    return results


def test_a_damaged_bid_request_is_refused_or_can_be_searched(index_of, user):
    index = index_of([{}])
    for request in survivors(lambda bid: from_openrtb(bid, user, ATTRIBUTES), BID):
        assert index.search(request).paths.keys() == request["paths"].keys()


def test_a_damaged_spec_or_creative_is_refused_or_can_be_indexed(index_of):
    ads = [{"targeting": text} for text in survivors(from_meta, ADS[1]["targeting"])]
    ads += [{"labels": labels} for labels in survivors(creative_labels, ADS[5]["creative"])]
    assert len(index_of(ads)) == len(ads)
