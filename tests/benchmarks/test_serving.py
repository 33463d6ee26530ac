import re
import sys

import pytest

from benchmarks.report import Report


@pytest.mark.skipif(sys.platform != "linux", reason="it pins processes to cores")
def test_smoke(capsys):
    from benchmarks import serving

    assert serving.run(Report(), smoke=True, seed=2).startswith("serving: gRPC adds")
    assert len(re.findall(r"Of 48 .* ok", capsys.readouterr().out)) == 2
