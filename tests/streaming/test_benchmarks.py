from benchmarks import crashes, streaming
from benchmarks.report import Report
from tests.services.process import required


def test_replicas_are_exact_after_each_kind_of_fault():
    with required():
        assert crashes.run(Report(), smoke=True, seed=1).endswith("every replica exact")


def test_the_streaming_benchmark_checks_its_answers():
    with required():
        assert streaming.run(Report(), smoke=True, seed=1).startswith("streaming: indexer")
