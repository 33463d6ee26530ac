"""Without extras, the engine and its server work, and all else says what to install."""

import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest

from mirach.cli import main
from tests.cli.isolated import outcomes_of

ROOT = Path(__file__).parents[2]
OPTIONAL = """
aiohttp confluent_kafka hiredis jinja2 kopf kubernetes matplotlib opentelemetry.exporter opentelemetry.sdk
pandas prometheus_client redis safetensors scipy sentence_transformers torch transformers triton
""".split()
LOCAL = "--index index.yaml --ads ads.jsonl"
KAFKA = "--index index.yaml --kafka 127.0.0.1:1"
EXTRA_BY_LINE = {
    "mirach train --events model/events.csv --out unwritten": "model",
    "mirach evaluate --events model/events.csv --model model": "model",
    f"mirach search {LOCAL} --model model requests.jsonl": "model",
    f"mirach serve {LOCAL} --model model": "model",
    "mirach router --shard 127.0.0.1:1 --model model": "model",
    f"mirach search {LOCAL} --backend gpu requests.jsonl": "gpu",
    f"mirach indexer {KAFKA}": "kafka",
    f"mirach publish {KAFKA} ads.jsonl": "kafka",
    f"mirach serve {KAFKA}": "kafka",
    "mirach features feed --kafka 127.0.0.1:1 --topic users": "kafka",
    "mirach features list --redis redis://127.0.0.1:1": "redis",
    "mirach operator --image mirach": "operator",
    "from mirach import Index; Index(model='model')": "model",
    "from mirach import Index; Index(2, backend='gpu')": "gpu",
    "import mirach_model.training.run": "model",
    "import mirach_model.evaluation.run": "model",
    "import mirach.publisher": "kafka",
    "import mirach_features.stores.redis": "redis",
}
WORKING = [
    "mirach demo --ads 500",
    f"mirach search {LOCAL} requests.jsonl",
    f"mirach explain 1 {LOCAL} requests.jsonl",
    "mirach convert ads openrtb/ads.jsonl",
    "mirach features check features/features.py",
    "mirach operator crds",
    "from mirach import AsyncClient, Client",
]


def commands(command=main, line="mirach"):
    yield line, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{line} {name}")


@pytest.fixture(scope="module")
def outcomes():
    lines = [*EXTRA_BY_LINE, *WORKING, *(f"{line} --help" for line, _ in commands())]
    return outcomes_of(lines, f"import sys; sys.modules.update(dict.fromkeys({OPTIONAL}))", ROOT / "examples")


@pytest.mark.parametrize(("line", "extra"), EXTRA_BY_LINE.items())
def test_a_missing_extra_is_named_with_its_command(outcomes, line, extra):
    status, output = outcomes[line]
    assert status == 1 and output.strip().endswith(
        f"{shlex.quote(sys.executable)} -m pip install 'mirach[{extra}]'"
    )
    assert extra in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def test_the_rest_works(outcomes):
    assert {
        line: output for line, (status, output) in outcomes.items() if status and line not in EXTRA_BY_LINE
    } == {}
    demo = outcomes[WORKING[0]][1]
    assert "eligible ads/s scored" in demo and demo.endswith("pip install 'mirach[model]'\n")


def test_every_command_and_option_is_explained(outcomes):
    assert [
        line for line, (_, output) in outcomes.items() if "...\n" in output.partition("Commands:")[2]
    ] == []
    options = [(line, each) for line, command in commands() for each in command.params]
    assert [
        (line, each.name) for line, each in options if isinstance(each, click.Option) and not each.help
    ] == []


def test_help_loads_nothing_slow():
    program = "import sys, mirach.cli; mirach.cli.main(['-h'], standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.split()
    assert "mirach.cli.serve" in loaded and not {"grpc", "numba", "pyarrow", "torch"} & set(loaded)
