"""A `mirach` command with what it must be given: options, variables and mounted files."""

import json
import posixpath

from mirach_operator.children.names import GRPC_PORT, METRICS_PORT, STATUS_PORT, child, selector
from mirach_operator.index import Index, digest
from mirach_operator.kinds import CONFIG_MAP, INDEX, Manifest
from mirach_operator.references import TLS_KEYS, Use
from mirach_protocol.resource.models import Bundle
from mirach_protocol.resource.notation import SecretKey

POD_NAME = "$(POD_NAME)"


def literal(text: object) -> str:
    """Kubernetes expands $(NAME) in arguments and variables, and turns $$ into $."""
    return str(text).replace("$", "$$")


class Program:
    def __init__(self, index: Index, component: str, command: str) -> None:
        self.index, self.component = index, component
        self._host = "::" if index.spec.ipv6 else "0.0.0.0"
        self.args = [command, f"--host={self._host}"]
        self.env: list[Manifest] = [
            {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
        ]
        self.ports = {"metrics": METRICS_PORT, "status": STATUS_PORT}
        self.volumes: dict[str, Manifest] = {}
        self.mounts: dict[str, Manifest] = {}
        self.config_maps: list[Manifest] = []
        self.annotations: dict[str, str] = {}
        self.mount("tmp", "/tmp", {"emptyDir": {}}, is_writable=True)
        self._add_telemetry()

    def option(self, name: str, value: object) -> None:
        if value is not None:
            self.args.append(f"--{name}={literal(value)}")

    def variable(self, name: str, value: object) -> None:
        if isinstance(value, SecretKey):
            reference = {"name": value.name, "key": value.key}
            self.env.append({"name": name, "valueFrom": {"secretKeyRef": reference}})
        elif value is not None:
            self.env.append({"name": name, "value": literal(value)})

    def mount(self, name: str, path: str, source: Manifest, is_writable: bool = False) -> str:
        self.volumes[name] = {"name": name, **source}
        self.mounts[name] = {"name": name, "mountPath": path, "readOnly": not is_writable}
        return path

    def file(self, option: str, content: object) -> None:
        """Its ConfigMap is named after its content, so a change rolls the pods, and old ones keep theirs."""
        data = {f"{option}.yaml": json.dumps(content, indent=2, ensure_ascii=False, sort_keys=True) + "\n"}
        name = f"{self.index.name}-{self.component}-{digest(data)}"
        labels = selector(self.index, self.component)
        self.config_maps.append(child(self.index, CONFIG_MAP, name, labels, data=data))
        folder = self.mount(option, f"/etc/mirach/{option}", {"configMap": {"name": name}})
        self.option(option, f"{folder}/{option}.yaml")

    def spec(self, **fields: object) -> None:
        self.file("index", {"apiVersion": INDEX.api_version, "kind": INDEX.name, "spec": fields})

    def bundle(self, bundle: Bundle) -> str:
        """Where the pod finds it. Two bundles in one claim share a volume, as the kubelet needs."""
        source: Manifest
        if bundle.claim_name:
            source = {"persistentVolumeClaim": {"claimName": bundle.claim_name, "readOnly": True}}
        elif bundle.image:
            source = {"image": {"reference": bundle.image}}
        else:
            return bundle.path
        name = digest(source)
        return posixpath.normpath(f"{self.mount(f'models-{name}', f'/models/{name}', source)}/{bundle.path}")

    def use_kafka(self, generation: str | None) -> None:
        kafka = self.index.kafka
        for name, value in self.index.kafka_options().items():
            self.option(name, value)
        self.option("generation", generation)
        if secret := kafka.properties_secret:
            self.option("kafka-properties", *self._secret("kafka", secret.name, {secret.key: "properties"}))
        for name in kafka.file_secrets:
            self.mount(f"secret-{digest(name)}", f"/etc/mirach/secrets/{name}", _secret_volume(name))
        self._restart_with("kafka")

    def use_redis(self) -> None:
        if redis := self.index.spec.redis:
            self.variable("MIRACH_REDIS", redis.url or redis.url_secret)
            if secret := redis.ca_secret:  # the URL may be in a Secret, where no option can be added
                self.variable("SSL_CERT_FILE", *self._secret("redis", secret.name, {secret.key: "ca.crt"}))
            self._restart_with("redis")

    def listen(self, verify_clients: bool) -> list[str]:
        """Returns the TLS files, if any."""
        self.ports["grpc"] = GRPC_PORT
        self.option("port", GRPC_PORT)
        self.option("status-port", STATUS_PORT)
        if not (tls := self.index.spec.tls):
            return []
        cert, key, ca = files = self._secret("tls", tls.secret_name, {key: key for key in TLS_KEYS})
        self.option("tls-cert", cert)
        self.option("tls-key", key)
        self.option("tls-client-ca", ca if verify_clients else None)
        return files

    def _restart_with(self, use: Use) -> None:
        """A process reads these Secrets once, so a change of them must change its pod's template."""
        if fingerprint := self.index.status.secrets.get(use):
            self.annotations[f"mirach.dev/{use}-secrets"] = fingerprint

    def _secret(self, volume: str, name: str, files: dict[str, str]) -> list[str]:
        items = [{"key": key, "path": path} for key, path in files.items()]
        folder = self.mount(volume, f"/etc/mirach/{volume}", _secret_volume(name, items=items))
        return [f"{folder}/{path}" for path in files.values()]

    def _add_telemetry(self) -> None:
        index = self.index
        place = f"k8s.namespace.name={index.namespace},k8s.pod.name={POD_NAME},mirach.index={index.name}"
        self.env.append({"name": "OTEL_RESOURCE_ATTRIBUTES", "value": place})
        self.variable("OTEL_METRICS_EXPORTER", "prometheus")
        self.variable("OTEL_EXPORTER_PROMETHEUS_HOST", self._host)
        self.variable("OTEL_EXPORTER_PROMETHEUS_PORT", METRICS_PORT)
        if tracing := index.spec.tracing:
            self.variable("OTEL_TRACES_EXPORTER", "otlp")
            self.variable("OTEL_EXPORTER_OTLP_ENDPOINT", tracing.endpoint)
            self.variable("OTEL_EXPORTER_OTLP_PROTOCOL", tracing.protocol)
            self.variable("OTEL_EXPORTER_OTLP_HEADERS", tracing.headers_secret)
            self.variable("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
            self.variable("OTEL_TRACES_SAMPLER_ARG", tracing.sample_ratio)
            self._restart_with("tracing")


def _secret_volume(name: str, **more: object) -> Manifest:
    """Any user of its one container may read it, so that the pod needs no fsGroup."""
    return {"secret": {"secretName": name, "defaultMode": 0o444, **more}}
