"""What an indexer measures."""

from opentelemetry import metrics

_meter = metrics.get_meter("mirach")
RECORDS = _meter.create_counter("mirach.indexer.records", "{record}", "Records judged, by outcome")
LAG = _meter.create_gauge("mirach.indexer.lag", "{message}", "Offsets left to read, by stage")
