import io
import json
import random

import pytest

from mirach_indexer import files
from mirach_indexer.files import read_objects


def read(text):
    return [
        (line, value if isinstance(value, dict) else str(value))
        for line, value in read_objects(io.StringIO(text))
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('[{"a": False}, {"b": "}"}]', [(1, "not valid JSON: column 8: expecting value"), (1, {"b": "}"})]),
        (
            '[\n {"a": 1,\n  "b": \n {"c": 2}\n]',
            [(3, "not valid JSON: column 7: expecting value"), (4, {"c": 2})],
        ),
        (
            '{"a": "open\n{"b": 1}',
            [(1, "not valid JSON: column 7: unterminated string starting"), (2, {"b": 1})],
        ),
        ('[{"a": 1},\n', [(1, {"a": 1}), (1, "this array is never closed, so the file may be cut short")]),
        ('# ads\n{"a": 1}', [(1, "not valid JSON: expected an object, found '# ads'"), (2, {"a": 1})]),
        ('{\0"\0a\0"\0', [(1, "not UTF-8 text; save the file as UTF-8, uncompressed")]),
    ],
)
def test_a_broken_object_costs_no_other(text, expected):
    assert read(text) == expected


def test_damage_to_one_line_leaves_the_other_lines():
    choices = random.Random(1)
    lines = [json.dumps({"id": n, "labels": {"x": ["a]", 'b"{']}}) for n in range(5)]
    for _ in range(3000):
        broken, at = choices.randrange(5), choices.randrange(1, len(lines[0]))
        damaged = lines[broken][:at] + choices.choice(['"', "{", "}", "[", "]", "\\", ",", ""])
        damaged += lines[broken][at + choices.choice([0, 1, 99]) :]
        found = read("\n".join([*lines[:broken], damaged, *lines[broken + 1 :]]))
        assert all((n + 1, json.loads(lines[n])) in found for n in range(5) if n != broken), damaged


def test_a_line_of_any_length_is_read_in_parts(monkeypatch):
    monkeypatch.setattr(files, "MAX_CHARACTERS", 64)
    choices = random.Random(2)
    for _ in range(500):
        objects = [{"a": ["".join(choices.choices('x"{]\\', k=choices.randrange(25)))]} for _ in range(9)]
        gap = " " * choices.choice([0, 1, 70])
        line = choices.choice(["[{}]", "{}"]).format(f",{gap}".join(map(json.dumps, objects)))
        assert read(line + '\n{"b": 1}') == [*((1, each) for each in objects), (2, {"b": 1})]


@pytest.mark.parametrize("start", ['{"a": "', '[{"a": "', '{"a":\n "', '{"a": [\n' + " {},\n" * 20])
def test_an_object_that_is_too_long_is_refused_once_and_whole(monkeypatch, start):
    monkeypatch.setattr(files, "MAX_CHARACTERS", 64)
    (line, refusal), (_, following), *_ = read(start + "x" * 200 + '", "inner": {"id": 1}}\n{"b": 1}')
    assert (line, refusal[:8], following) == (1, "too long", {"b": 1})
