from benchmarks import features
from benchmarks.report import Report
from tests.services.process import required


def test_the_benchmark_checks_its_answers_and_reports():
    with required():
        assert "x unshared" in features.run(Report(), smoke=True, seed=5)
