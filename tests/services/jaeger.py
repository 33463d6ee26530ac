"""conda-forge's Jaeger. That release takes no OTLP, so spans reach it through the Zipkin exporter."""

from tests.services.process import HOST, Service, conda_programs, free_ports
from tests.services.web import is_answering, read_json

_LISTENERS = (
    "query.http-server.host-port",
    "collector.zipkin.host-port",
    "admin.http.host-port",
    "query.grpc-server.host-port",
    "collector.grpc-server.host-port",
    "collector.http-server.host-port",
    "http-server.host-port",
    "processor.jaeger-binary.server-host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.zipkin-compact.server-host-port",
)


class Jaeger(Service):
    def __init__(self):
        self.program = conda_programs("jaeger", "jaeger-all-in-one") / "jaeger-all-in-one"
        super().__init__()
        self.addresses = [f"{HOST}:{port}" for port in free_ports(len(_LISTENERS))]
        self.url = f"http://{self.addresses[0]}"
        self.settings = {
            "OTEL_TRACES_EXPORTER": "zipkin_json",
            "OTEL_EXPORTER_ZIPKIN_ENDPOINT": f"http://{self.addresses[1]}/api/v2/spans",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
        }

    def command(self):
        flags = [f"--{name}={address}" for name, address in zip(_LISTENERS, self.addresses, strict=True)]
        # It would otherwise send its own traces to the agent's usual port, which is not ours.
        return [
            "env",
            "JAEGER_DISABLED=true",
            self.program,
            *flags,
            f"--reporter.grpc.host-port={self.addresses[4]}",
        ]

    def is_ready(self):
        return is_answering(f"{self.url}/api/services")

    def spans(self, trace_id):
        """Those that have arrived, each with its service, its parent's id and its tags."""
        if not is_answering(url := f"{self.url}/api/traces/{trace_id}"):
            return []
        (trace,) = read_json(url)["data"]
        return [
            {
                "id": span["spanID"],
                "name": span["operationName"],
                "service": trace["processes"][span["processID"]]["serviceName"],
                "parent": next((reference["spanID"] for reference in span["references"]), None),
                "tags": {tag["key"]: tag["value"] for tag in span["tags"]},
            }
            for span in trace["spans"]
        ]
