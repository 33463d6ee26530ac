import importlib

import pytest

from benchmarks.report import Report


@pytest.mark.parametrize(
    ("name", "headline"),
    [("search", "x Faiss"), ("controls", "four paths"), ("interfaces", "ten times the input")],
)
def test_a_smoke_run_checks_its_answers_and_ends_with_a_headline(name, headline):
    assert headline in importlib.import_module(f"benchmarks.{name}").run(Report(), smoke=True, seed=5)
