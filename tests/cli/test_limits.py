"""Input far past each limit is refused by name, in a process that has less memory than the input's size."""

import json
import os
import shutil
from pathlib import Path

import pytest

from mirach_model.inputs.fields import check_shape
from tests.cli.isolated import outcomes_of

EXAMPLES = Path(__file__).parents[2] / "examples"
GIB = 1 << 30
CAP = """
import os, resource
os.environ |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}  # each thread reserves memory
os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"  # the others reserve a gigabyte at once
resource.setrlimit(resource.RLIMIT_DATA, (900 << 20, resource.getrlimit(resource.RLIMIT_DATA)[1]))
"""
SPEC = "apiVersion: mirach.dev/v1alpha1\nkind: RetrievalIndex\nspec:\n"
COMMAND_BY_SUFFIX = {
    "ads": "mirach search --index index.yaml --ads {} requests.jsonl --threads 1",
    "requests": "mirach search --index index.yaml --ads ads.jsonl {} --threads 1",
    "yaml": "mirach search --index {} --ads ads.jsonl requests.jsonl --threads 1",
    "routes": "from mirach_node.routing.settings import Path, read_routes; read_routes(Path('{}'))",
    "csv": "mirach features backfill features/features.py --requests {} --out out.csv",
}


class Endless(str):
    """The start of a file, whose last line goes on for a gigabyte."""


def ad(**fields):
    return json.dumps({"id": 9, "targeting": "true", "embedding": [1, 0, 0, 0]} | fields)


def request(**fields):
    return json.dumps({"k": 1, "experts": {"values": [[1, 0, 0, 0]]}} | fields)


def aliases(level):
    """Each level holds the last one 50 times."""
    lines = [f"a{n + 1}: &a{n + 1} " + level.replace("ALL", ", ".join([f"*a{n}"] * 50)) for n in range(20)]
    return "\n".join(["a0: &a0 {x: 1}", *lines])


MANY = range(150_000)
CASES = {
    "line.ads": (Endless('{"id": 9, "targeting": "'), "the limit is 16,777,216 characters"),
    "array.requests": (Endless('[{"k": 1, "filter": "'), "the limit is 16,777,216 characters"),
    "nesting.ads": ('{"id": ' + "[" * 20 * 10**6, "the limit is 500 levels"),
    "zeros.ads": (Endless(""), "not UTF-8 text"),
    "digits.ads": ('{"id": ' + "9" * 10**6 + "}", "a number is too long"),
    "id.ads": (ad(id=2**63), "0 to 2^63-1"),
    "expression.ads": (ad(targeting="true or " * 10**6 + "true"), "the limit is 1 MiB"),
    "values.ads": (ad(targeting="age in [" + "1," * 400_000 + "1]"), "the limit is 100,000"),
    "brackets.ads": (ad(targeting="(" * 10**6), "the limit is 64 levels"),
    "negations.ads": (ad(targeting="not (" * 10**5), "the limit is 64 levels"),
    "labels.ads": (ad(labels={"width": [*MANY]}), "the limit is 10,000"),
    "embedding.ads": (ad(embedding=[*MANY]), "expected 4 numbers"),
    "windows.ads": (ad(schedule={"time_zone": "UTC", "windows": [{}] * 10**5}), "336"),
    "k.requests": (request(k=10**30), "1 to 16,384"),
    "experts.requests": (request(experts={"values": [[1, 0, 0, 0]] * 10**5}), "1 to 16 experts"),
    "filter.requests": (request(filter="(" * 10**6), "the limit is 64 levels"),
    "values.requests": (request(attributes={"age": [*MANY]}), "the limit is 10,000"),
    "text.requests": (request(attributes={"country": "x" * 10**7}), "the limit is 4 MiB"),
    "exclude.requests": (request(exclude={"ads": [*MANY]}), "the limit is 100,000"),
    "paths.requests": (request(paths={n: {} for n in MANY}), "the limit is 64"),
    "user.requests": (request(experts=None, user={"id": "x" * 10**6}), "512 bytes"),
    "size.yaml": (Endless(SPEC), "the limit is 8 MiB"),
    "nesting.yaml": (SPEC + "  dim: " + "[" * 10**6, "the limit is 64 levels"),
    "aliases.yaml": (aliases("[ALL]"), "the limit is 100,000"),
    "merges.yaml": (aliases("{<<: [ALL]}"), "the limit is 100,000"),
    "loop.yaml": ("spec: &loop [*loop, *loop]", "the limit is 100,000"),
    "dim.yaml": (SPEC + "  dim: 1000000000000", "1024"),
    "name.yaml": (SPEC + "  dim: 4\n  labels: {" + "x" * 256 + ": string}", "1 to 255"),
    "names.yaml": (
        SPEC + "  dim: 4\n  labels:\n" + "".join(f"    a{n}: geo\n" for n in range(10_001)),
        "10,000",
    ),
    "aliases.routes": (aliases("[ALL]"), "the limit is 100,000"),
    "count.routes": ("routes:\n" + "- {name: a, shards: [b]}\n" * 17, "the limit is 16"),
    "header.csv": (Endless("user,time,"), "the limit is 1 MiB"),
    "row.csv": (Endless("user,time\nu1," + "x" * 10**5), "the limit is 1 MiB"),
    "columns.csv": ("," * 10**5 + "user", "the limit is 16,384"),
}


def command_for(name):
    return COMMAND_BY_SUFFIX[name.partition(".")[2]].format(name)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = shutil.copytree(EXAMPLES, tmp_path_factory.mktemp("limits") / "files")
    for name, (text, _) in CASES.items():
        (folder / name).write_text(text)
        if isinstance(text, Endless):
            os.truncate(folder / name, GIB)  # a hole, which takes no disk
    yield outcomes_of([*map(command_for, CASES)], CAP, folder)
    shutil.rmtree(folder)


@pytest.mark.parametrize("name", CASES)
def test_past_a_limit(outcomes, name):
    status, output = outcomes[command_for(name)]
    lines = [line for line in output.splitlines() if " records" not in line]  # a slow run shows progress
    [refusal] = [line for line in lines if name in line]
    assert status == 1 and CASES[name][1] in refusal and len(refusal) < 300


@pytest.mark.parametrize(
    ("value", "limit"), [([*MANY], "4,096"), ("x" * 10**6, "65,536")], ids=["list", "text"]
)
def test_an_ads_feature_past_a_limit(value, limit):
    with pytest.raises(ValueError, match=f"features.tags: .*the limit is {limit}"):
        check_shape({"tags": value})
