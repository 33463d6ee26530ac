import json
import random
import sys
from datetime import timedelta

import numpy as np
import pytest

from mirach_features import (
    MemoryStore,
    Plan,
    Reader,
    event,
    events,
    feature,
    parse_config,
    profile,
    read_definitions,
    request,
)
from mirach_features.plan.drawing import as_dot, as_text
from mirach_protocol.errors import InvalidInput
from tests.features.randoms import START, random_features, random_records

action, price = event.category("action"), event.number("price")
clicks = feature("clicks", events.within("7d").where(action == "click").count())
impressions = feature("impressions", events.where(action == "impression").within(timedelta(weeks=1)).count())


def test_a_config_is_plain_data_whose_version_is_the_same_in_every_process_and_release():
    assert clicks.compile().to_dict() == {
        "format": 1,
        "name": "clicks",
        "version": "6014659782f872a9",
        "nodes": [
            {"op": "window", "seconds": 604800},
            {"op": "event_category", "field": "action"},
            {"op": "is_in", "inputs": [1], "values": ["click"]},
            {"op": "count", "inputs": [0, 2]},
        ],
    }
    assert parse_config(json.dumps(clicks.compile().to_dict())) == clicks.compile()


def test_click_and_impression_counts_share_one_seven_day_filter():
    plan = Plan.of([clicks, impressions])
    assert sorted(step.node.op for step in plan.steps) == [
        "count",
        "count",
        "event_category",
        "is_in",
        "is_in",
        "window",
    ]
    assert plan.root("clicks").inputs[0] is plan.root("impressions").inputs[0]
    assert as_text(plan).count("window 7d  #a36335  (shared by 2)") == 2
    assert '[label="window 7d\\nshared by 2"' in as_dot(plan)


def test_spellings_of_one_computation_have_one_version():
    cheap = price < 5
    spellings = [
        events.within("1d").where(cheap).where(action.is_in(["a", 1])),
        events.where(action.is_in(np.array(["1", "a", "a"])) & (5.0 > price)).within("7d").within(86_400),
    ]
    assert len({feature("f", chosen.count()).compile().version for chosen in spellings}) == 1


def test_a_plan_has_each_needed_node_once_after_its_inputs():
    configs = random_features(random.Random(1), 400)
    done = set()
    for step in Plan.of(configs).steps:
        assert step.id not in done and all(each.id in done for each in step.inputs)
        done.add(step.id)
    assert done == {step.id for config in configs for step in Plan.of([config]).steps}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: events.sum(action), r"sum: expected a number, got a category \(action\)"),
        (lambda: events.sum("price"), "got 'price'; read a field with event.number"),
        (lambda: events.sum(profile.number("age")), "expected a value of each event"),
        (lambda: events.where(price).count(), "expected a condition, got a number"),
        (lambda: events.where(price > 1 and price < 2).count(), r"use &, \| and ~"),
        (lambda: events.where(price == action).count(), "equal: expected a number, got a category"),
        (lambda: events.where(action.is_in("click")).count(), "is_in: values: expected array"),
        (lambda: events.where(action == "").count(), "exists"),
        (lambda: events.within("7 weeks").count(), "within: expected seconds or a duration"),
        (lambda: events.within(0).count(), "above 0"),
        (lambda: events.decayed(0), "more than 0"),
        (lambda: events.last(2000, action), "size from 1 to 1,024"),
        (lambda: events.last(2, price.otherwise(events.last(2, price))), "got a sequence"),
        (lambda: events.count().bucket([2, 1]), "rising edges"),
        (lambda: events.count() + float("nan"), "finite"),
        (lambda: events.within("1d"), "reduce them"),
        (lambda: price * 2, "a value for each event"),
        (lambda: request.category("x").log(), "AttributeError.*'log'"),
        (lambda: events.where(action == "\ud800").count(), "not valid Unicode"),
        (lambda: None, "got None"),
        (lambda: sum(request.number(f"x{at}") for at in range(3000)), "limit of 4,096 nodes"),
    ],
)
def test_a_faulty_definition_names_its_cause(build, message):
    with pytest.raises(InvalidInput, match=message):
        feature("f", build).compile()


def test_a_deep_feature_needs_no_recursion():
    deep = feature("deep", sum(request.number(f"x{at}").otherwise(1) for at in range(1200)))
    assert Reader(MemoryStore(), features=[deep]).read(fields={"x7": 11})["deep"] == 1210


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2, "novel": 1}, "reads format 1, not 2"),
        ({"name": "../x"}, "cannot name a feature"),
        ({"nodez": []}, "did you mean 'nodes'"),
        ({"nodes": [{"op": "number", "value": 1}]}, "they were changed"),
        ({"nodes": [{"op": "log", "inputs": [0]}]}, r"nodes\[0\]: inputs must be"),
        ({"nodes": [{"op": "numbr"}]}, "did you mean 'number'"),
        ({"nodes": [{"op": "every", "size": 1}]}, "it takes no size"),
    ],
)
def test_a_faulty_config_names_its_cause(change, message):
    with pytest.raises(InvalidInput, match=message):
        parse_config(clicks.compile().to_dict() | change)


def test_a_mangled_config_is_refused_or_runs():
    rng, store, accepted = random.Random(2), MemoryStore(), []
    store.write(random_records(rng, {"u": 100}))
    configs = [config.to_dict() | {"version": ""} for config in random_features(rng, 60)]
    parts = [item for config in configs for node in config["nodes"] for item in node.items()]
    parts += [(key, odd) for key in dict(parts) for odd in (None, -1, 1e308, 2**70, [], [-1], [0, 0], "\0")]
    for number in range(3000):
        config = json.loads(json.dumps(rng.choice(configs))) | {"name": f"f{number}"}
        rng.choice(config["nodes"]).update([rng.choice(parts)])
        try:
            accepted.append(parse_config(config))
        except InvalidInput:
            continue
    assert 100 < len(Reader(store, features=accepted).read("u", now=START + 2000)) < 3000


def test_a_broken_file_takes_no_other_file_with_it(tmp_path):
    head = "from mirach_features import *\n"
    (tmp_path / "good.py").write_bytes(f"\ufeff{head}feature('a', events.count())\r\n".encode())
    (tmp_path / "raises.py").write_text(f"{head}feature('b', events.count())\n1 / 0\n")
    (tmp_path / "syntax.py").write_text("\n\ndef (")
    (tmp_path / "saved.JSON").write_bytes(b"\xef\xbb\xbf" + clicks.compile().to_json() + b"\r\n")
    definitions, faults = read_definitions([tmp_path])
    assert [each.name for each in definitions] == ["a", "clicks"]
    assert [str(fault).removeprefix(f"{tmp_path}/") for fault in faults] == [
        "raises.py:3: ZeroDivisionError: division by zero",
        "syntax.py:3: SyntaxError: invalid syntax",
    ]


def test_each_folder_imports_its_own_neighbours(tmp_path):
    for team, factor in (("a", 1), ("b", 2)):
        (tmp_path / team / "rates").mkdir(parents=True)
        (tmp_path / team / "scale.py").write_text(f"FACTOR = {factor}")
        (tmp_path / team / "rates" / "day.py").write_text(f"RATE = {10 * factor}")
        (tmp_path / team / "own.py").write_text(
            "from mirach_features import *\nimport scale, rates.day\n"
            f"feature('{team}', lambda: events.count() + scale.FACTOR + rates.day.RATE)"
        )
    definitions, faults = read_definitions([tmp_path])
    assert not faults and dict(Reader(MemoryStore(), features=definitions).read()) == {"a": 11, "b": 22}


def test_a_feature_that_exits_fails_alone():
    with pytest.raises(InvalidInput, match="SystemExit: no table"):
        feature("f", lambda: sys.exit("no table")).compile()
