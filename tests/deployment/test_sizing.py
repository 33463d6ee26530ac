import sys

import pytest

from benchmarks import sizing
from benchmarks.report import Report
from tests.services.process import required


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_sizing_benchmark_finds_every_topic(capsys):
    with required():
        sizing.run(Report(), smoke=True, seed=1)
    sizes = [line.split()[-1] for line in capsys.readouterr().out.splitlines() if "In the topic" in line]
    assert len(sizes) == 3 and "0" not in sizes
