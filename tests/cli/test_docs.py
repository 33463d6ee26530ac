"""The manual's examples run as written."""

import json
import re
from pathlib import Path

from mirach import Index

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_python_examples():
    for code in (*blocks("docs/search.md", "python"), *blocks("README.md", "python")):
        exec(code, names := {})
        assert names["reply"].ids == [1]


def test_json_examples():
    index = Index.from_file(ROOT / "examples/index.yaml")
    records, schedule = blocks("docs/records.md", "json")
    assert index.apply(map(json.loads, records.splitlines())).applied == 3
    assert index.apply(
        [{"type": "campaign", "id": 1, "targeting": "true", "schedule": json.loads(schedule)}]
    ).applied
    [request] = blocks("docs/search.md", "json")
    assert list(index.search(json.loads(request)).paths) == ["banner", "sidebar"]
