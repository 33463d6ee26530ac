"""A control plane with the chart installed, and the operator as a process under the chart's account."""

import json
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress

from helm.generate import CHART, NAMESPACE, REPOSITORY
from mirach_operator.definitions.crds import crds
from tests.services.kubernetes import PATIENCE_S, Kubernetes
from tests.services.process import HOST, Service, free_ports, wait_until

ACCOUNT, INDEXES = "mirach-operator", "retrievalindexes"
IMAGE, GPU_IMAGE = f"{REPOSITORY}:1", f"{REPOSITORY}:1-cuda"


@contextmanager
def installed_cluster():
    with Kubernetes(crds=crds()) as cluster:
        values = f"--set=image.repository={REPOSITORY},crds.install=false"
        cluster.helm("install", "mirach", CHART, values, f"--namespace={NAMESPACE}", "--create-namespace")
        yield cluster


class Operator(Service):
    """It stands in for the chart's own pod, which would be slower to kill and start."""

    def __init__(self, cluster, *options):
        super().__init__()
        self.cluster, self.options = cluster, options
        self.kubeconfig = cluster.kubeconfig_for(NAMESPACE, ACCOUNT)
        (self.port,) = free_ports(1)

    def command(self):
        program = ["env", "-u", "KUBERNETES_SERVICE_HOST", f"KUBECONFIG={self.kubeconfig}", sys.executable]
        options = [f"--image={IMAGE}", f"--gpu-image={GPU_IMAGE}", f"--host={HOST}", f"--port={self.port}"]
        return [*program, "-m", "mirach", "operator", *options, *self.options]

    def is_ready(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), direct.open(f"http://{HOST}:{self.port}/healthz", timeout=5):
            return True
        return False

    def requests(self, since_s=0):
        return self.cluster.requests(NAMESPACE, ACCOUNT, since_s)

    def writes(self, since_s=0):
        return self.cluster.writes(NAMESPACE, ACCOUNT, since_s)

    def is_quiet_for(self, seconds):
        since_s = time.time()
        time.sleep(seconds)
        return not self.writes(since_s)

    def complaints(self):
        lines = self.output().splitlines()
        return [line for line in lines if not line.startswith("{") or json.loads(line)["level"] != "info"]


class Applied:
    """One resource in a cluster."""

    def __init__(self, cluster, resource, namespace=None):
        self.cluster, self.api, self.name = cluster, cluster.api, resource["metadata"]["name"]
        self.plural = INDEXES if resource["kind"] == "RetrievalIndex" else "features"
        self.namespace = namespace or cluster.add_namespace()
        self.api.create(self.plural, resource, self.namespace)

    def get(self):
        return self.api.get(self.plural, self.name, self.namespace)

    def change(self, **spec):
        self.api.patch(self.plural, self.name, {"spec": spec}, self.namespace)

    def delete(self):
        self.api.delete(self.plural, self.name, self.namespace)

    def status(self):
        """With `conditions` by type. None until it describes the latest spec."""
        resource = self.get()
        status = resource.get("status", {})
        if status.get("observedGeneration") != resource["metadata"]["generation"]:
            return None
        return status | {"conditions": {each["type"]: each for each in status["conditions"]}}

    def until(self, holds, timeout_s=PATIENCE_S):
        try:
            return eventually(lambda: (status := self.status()) and holds(status) and status, timeout_s)
        except TimeoutError as error:
            raise TimeoutError(f"{error}: {self.get().get('status', {}).get('conditions')}") from None

    def until_reason(self, reason="Ready", timeout_s=PATIENCE_S):
        """The status, once that is the Ready condition's."""
        return self.until(lambda status: status["conditions"]["Ready"]["reason"] == reason, timeout_s)

    def children(self, plural, selector=""):
        selector = ",".join(filter(None, [f"app.kubernetes.io/instance={self.name}", selector]))
        return {each["metadata"]["name"]: each for each in self.api.list(plural, self.namespace, selector)}

    def pods(self, component=None):
        """By name. One that has ended is still listed for a moment, and is left out."""
        pods = self.children("pods", f"app.kubernetes.io/component={component}" if component else "")
        return {name: pod for name, pod in pods.items() if pod["status"]["phase"] in ("Pending", "Running")}

    def events(self):
        events = self.api.list("events", self.namespace)
        return [each for each in events if each["involvedObject"]["name"] == self.name]


def eventually(condition, timeout_s=PATIENCE_S):
    """Each try may ask the API server, which shares the cores."""
    return wait_until(lambda: condition() or time.sleep(0.04), timeout_s)


def roles(status):
    return [(each["role"], each["share"], each["shards"], each.get("model")) for each in status["sets"]]
