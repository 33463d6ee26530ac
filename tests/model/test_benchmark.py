import pytest

from benchmarks.model import encoding, quality
from benchmarks.report import Report
from tests.services.process import required


@pytest.mark.parametrize("part", [quality.movielens, quality.several_interests, quality.click_rates])
def test_smoke(part, capsys):
    with required():
        assert "%" in part(Report(), smoke=True, seeds=[1])
    table = capsys.readouterr().out
    assert "Popularity" in table and "INT8 keeps" in table and "nan" not in table


def test_encoding():
    assert encoding.run(Report(), smoke=True, seed=1).endswith("ads/s encoded")
