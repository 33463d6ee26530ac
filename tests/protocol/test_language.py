import json
import re
from pathlib import Path

import pytest

from mirach_protocol.errors import InvalidInput
from mirach_protocol.spec import ValueType, parse_spec
from mirach_protocol.targeting import program
from mirach_protocol.targeting.compiler import Compiler
from mirach_protocol.targeting.quoting import quoted
from tests.oracle import ATTRIBUTES, World, brute_force, language

CASES = Path(__file__).parents[3] / "shared/cases/syntax.jsonl"
COMPILER = Compiler(parse_spec({"dim": 1, "attributes": ATTRIBUTES}).attributes, "attribute")


def in_order(item):
    is_leaf = item and isinstance(item[0], str)
    return [*item[:2], *sorted(item[2:])] if is_leaf else [in_order(child) for child in item]


@pytest.mark.skipif(not CASES.exists(), reason="other projects' cases are not beside this checkout")
def test_other_parsers_cases():
    names = [*"a c e g 0 in and not true string ø 东西 -234".split(), "a'", 'a"']
    for case in map(json.loads, CASES.read_text().splitlines()):
        compiler = Compiler(dict.fromkeys(names, ValueType(".." in case["text"])), "attribute")
        if case["valid"]:
            text, same = (
                in_order(program.clauses(compiler.compile(case[key]))) for key in ("text", "same_as")
            )
            assert text == same
        else:
            with pytest.raises(InvalidInput, match="column"):
                compiler.compile(case["text"])


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "column 1: expected a condition"),
        ("country = US", "column 9: expected 'in ['"),
        ("country in [IAB7-39]", "column 17: expected ',' or ']', found '-39' (other characters"),
        ("country in [US,]", "column 16: expected a value"),
        ("country in ['Ö', “US”]", "column 18: '“' is not a letter or digit"),
        ("country in ['Ö'] annd true", "column 18: expected 'and', 'or' or the end, found 'annd'"),
        ("country in ['US]", "column 13: this quote is never closed"),
        (r"country in ['a\qb']", r"column 13: unknown escape \q"),
        (r"country in ['\xF8']", "column 13: the escapes in this string do not spell valid UTF-8"),
        ("country in [1..2]", "column 13: a range needs an integer attribute"),
        ("age in [18-24]", "column 9: expected an integer or a range"),
        ("age in [24..18]", "column 9: the low end of this range is above its high end"),
        ("age in [9223372036854775808]", "column 9: this integer does not fit in 64 bits"),
        ("at within [91, 0, 1km]", "column 12: a latitude is within"),
        ("at within [1, 2, 25]", "column 20: expected the radius's unit"),
        ("at in [x]", "column 1: a geo attribute takes 'within"),
        ("(true", "column 6: expected 'and', 'or' or ')'"),
        ("not " * 65 + "true", "nested too deeply"),
    ],
)
def test_errors_give_the_column_and_the_cause(text, error):
    with pytest.raises(InvalidInput, match=re.escape(error)):
        COMPILER.compile(text)


def test_any_quoted_text_reads_back_as_itself():
    world = World(1)
    for _ in range(2000):
        value = "".join(world.choices("a'\"\\ ]\n\0xuÖ😀\u00a0,", k=world.randrange(40)))
        for spelt in (quoted(value), json.dumps(value)):
            assert program.clauses(COMPILER.compile(f"country in [{spelt}]")) == [["country", False, value]]


def test_mangled_texts_are_refused_or_mean_what_a_plain_reading_says():
    world, types, accepted = World(2), tuple(ATTRIBUTES.items()), 0
    pieces = [*"()[],'\" -+.1e", "..", " not ", " and ", " or ", " in ", "true", "exists", "Ö", "\\", "\0"]
    for _ in range(20_000):
        text = world.expression(ATTRIBUTES, 2)
        for _ in range(world.randrange(3)):
            at = world.randrange(len(text) + 1)
            text = text[:at] + world.choice(["", *pieces]) + text[at + world.choice([0, 1, 4]) :]
        try:
            clauses = program.clauses(COMPILER.compile(text))
        except InvalidInput as error:
            assert 1 <= int(re.match(r"column (\d+): ", str(error))[1]) <= len(text) + 1
            continue
        if text.isascii() and "\\" not in text:
            accepted, facts = accepted + 1, brute_force.facts(world.facts(ATTRIBUTES), types)
            assert all(program.holds(clause, facts) for clause in clauses) == language.parse(text, types)[0](
                facts
            ), text
    assert accepted > 7000
