import re

from benchmarks.report import Report
from tests.services.process import required


def test_smoke(capsys):
    from benchmarks import cluster

    with required():
        assert "none failed or wrong; 2 indexes settle" in cluster.run(Report(), smoke=True, seed=2)
    assert re.search(r"ads +True +True +2 +1 +\d+ ", capsys.readouterr().out)
