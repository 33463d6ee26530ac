"""conda-forge's Prometheus, scraping five times a second."""

import json
from urllib.parse import urlencode

from tests.services.process import HOST, Service, conda_programs, free_ports
from tests.services.web import is_answering, read_json


class Prometheus(Service):
    def __init__(self, ports, rule_files=()):
        self.program = conda_programs("prometheus", "prometheus") / "prometheus"
        super().__init__()
        self.address = f"{HOST}:{free_ports(1)[0]}"
        targets = [f"{HOST}:{port}" for port in ports]
        configuration = {
            "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"},
            "rule_files": [str(file) for file in rule_files],
            "scrape_configs": [{"job_name": "mirach", "static_configs": [{"targets": targets}]}],
        }
        (self.folder / "prometheus.yml").write_text(json.dumps(configuration))

    def command(self):
        return [self.program, f"--web.listen-address={self.address}"]

    def is_ready(self):
        return is_answering(f"http://{self.address}/-/ready")

    def get(self, path, **parameters):
        return read_json(f"http://{self.address}/api/v1/{path}?{urlencode(parameters)}")["data"]

    def query(self, expression):
        return [float(series["value"][1]) for series in self.get("query", query=expression)["result"]]
