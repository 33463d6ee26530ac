"""`mirach serve` and `mirach router`, as processes."""

import json
import sys

from mirach import Client, ServiceError
from tests.services.process import HOST, Service, free_ports, is_listening

SPEC = """
apiVersion: mirach.dev/v1alpha1
kind: RetrievalIndex
spec: {dim: 2, attributes: {country: string, age: integer}}
"""
ADS = [{"id": ad, "targeting": "country in [US]", "embedding": [ad / 10, 1]} for ad in (1, 2, 3)]
MIRACH = [sys.executable, "-m", "mirach"]


class Command(Service):
    """`serve` gets `index.yaml` and `ads.jsonl`, unless it has other `inputs`."""

    def __init__(self, name, *options, settings=None, launcher=MIRACH, inputs=True, ready=True):
        super().__init__()
        self.must_be_ready = ready
        (self.folder / "index.yaml").write_text(SPEC)
        (self.folder / "ads.jsonl").write_text("\n".join(map(json.dumps, ADS)))
        self.port, self.metrics_port = free_ports(2)
        self.address = f"{HOST}:{self.port}"
        settings = {"OTEL_EXPORTER_PROMETHEUS_PORT": self.metrics_port} | (settings or {})
        files = ["--index=index.yaml", "--ads=ads.jsonl"] if name == "serve" and inputs else []
        self.arguments = [
            *("env", *(f"{setting}={value}" for setting, value in settings.items())),
            *(*launcher, name, *files, f"--port={self.port}", "--drain-delay=0.2", *options),
        ]

    def command(self):
        return self.arguments

    def is_ready(self):
        try:
            with Client(self.address) as client:
                return is_listening(self.port) and (client.stats().ready or not self.must_be_ready)
        except ServiceError:
            return False

    def logs(self):
        return [json.loads(line) for line in self.output().splitlines()]
