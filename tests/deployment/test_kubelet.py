"""The stand-in kubelet, on which the other cluster tests rest."""

import json
import socket

import pytest

from tests.operator.site import eventually
from tests.services.kubelet import Kubelet
from tests.services.kubernetes import GPU, Kubernetes
from tests.services.process import required

RESTRICTED = {
    "runAsNonRoot": True,
    "readOnlyRootFilesystem": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
# Answers each connection with what it sees. It ignores SIGTERM, as process 1 does without a handler.
REPORTER = """
import json, os, socket, sys
server = socket.create_server((sys.argv[1], 8000))
while True:
    try:
        peers = sorted({found[4][0] for found in socket.getaddrinfo("all", 1)})
    except OSError:
        peers = []
    seen = {"host": socket.gethostname(), "user": os.getuid(), "writable": os.access("/", os.W_OK)}
    seen |= {"words": sys.argv[2:], "file": open("/etc/app/text").read(), "peers": peers}
    with server.accept()[0] as caller:
        caller.sendall(json.dumps(seen).encode())
"""


@pytest.fixture(scope="module")
def kubelet():
    def runs(pod):
        return pod["metadata"]["name"] != "pretends"

    with required(), Kubernetes() as cluster, Kubelet(cluster, runs, backoff_s=300, sync_s=3600) as kubelet:
        cluster.add_node("plain")
        cluster.add_node("with-gpu", gpus=1)
        yield kubelet


@pytest.fixture
def namespace(kubelet):
    return kubelet.cluster.add_namespace()


def start(kubelet, namespace, name, container, **spec):
    container = {"name": "main", "image": "mirach", "securityContext": RESTRICTED} | container
    pod = {"metadata": {"name": name, "labels": {"app": "a"}}, "spec": spec | {"containers": [container]}}
    kubelet.api.create("pods", pod, namespace)


def status_when(kubelet, namespace, name, condition):
    def read():
        status = kubelet.api.get("pods", name, namespace)["status"].get("containerStatuses")
        return status and condition(status[0]) and status[0]

    return eventually(read)


def waiting_reason(status):
    return status["state"].get("waiting", {}).get("reason")


def test_pods_run_with_their_settings_and_services_follow_them(kubelet, namespace):
    api = kubelet.api
    api.create("configmaps", {"metadata": {"name": "files"}, "data": {"text": "one"}}, namespace)
    for name, address in {"all": "None", "any": ""}.items():
        spec = {
            "selector": {"app": "a"},
            "clusterIP": address,
            "ports": [{"port": 8080, "targetPort": "web"}],
        }
        api.create("services", {"metadata": {"name": name}, "spec": spec}, namespace)
    container = {
        "command": ["python", "-c", REPORTER],
        "args": ["0.0.0.0", "$(BOTH)", "$$(NAME)", "$(UNKNOWN)"],
        "env": [
            {"name": "NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            {"name": "BOTH", "value": "$(NAME)-$(NAME)"},
        ],
        "ports": [{"name": "web", "containerPort": 8000}],
        "volumeMounts": [{"name": "files", "mountPath": "/etc/app"}],
        "readinessProbe": {"tcpSocket": {"port": "web"}, "periodSeconds": 1},
    }
    volumes = [{"name": "files", "configMap": {"name": "files"}}]
    for name in "ab":
        start(kubelet, namespace, name, container, volumes=volumes, terminationGracePeriodSeconds=1)
    for name in "ab":
        status_when(kubelet, namespace, name, lambda status: status["ready"])
    addresses = [pod["status"]["podIP"] for pod in api.list("pods", namespace)]

    def ask_until(**expected):
        def ask():
            with socket.create_connection(kubelet.address(namespace, "any").split(":")) as connection:
                seen = json.loads(connection.recv(4096) or "{}")
            return expected.items() <= seen.items() and seen

        return eventually(ask)

    seen = ask_until(host="b", peers=sorted(addresses))
    assert (seen["user"], seen["writable"], seen["file"]) == (65532, False, "one")
    assert seen["words"] == ["b-b", "$(NAME)", "$(UNKNOWN)"]

    api.patch("configmaps", "files", {"data": {"text": "two"}}, namespace)
    api.patch("pods", "a", {"metadata": {"annotations": {"files": "changed"}}}, namespace)
    ask_until(host="a", file="two")
    assert ask_until(host="b")["file"] == "one"

    api.delete("pods", "b", namespace)
    ask_until(host="a", peers=addresses[:1])
    eventually(lambda: api.get("pods", "b", namespace) is None)


def test_a_failing_command_restarts_then_backs_off_with_its_last_words(kubelet, namespace):
    container = {"args": ["no-such-command"], "terminationMessagePolicy": "FallbackToLogsOnError"}
    start(kubelet, namespace, "fails", container)
    status = status_when(kubelet, namespace, "fails", lambda s: waiting_reason(s) == "CrashLoopBackOff")
    assert (status["restartCount"], status["lastState"]["terminated"]["exitCode"]) == (1, 2)
    assert "No such command 'no-such-command'" in status["lastState"]["terminated"]["message"]


def test_a_claim_outlives_its_pod(kubelet, namespace):
    folder = kubelet.add_claim(namespace, "data")
    container = {"command": ["sh", "-c", "echo kept > /data/file"]}
    container["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    start(kubelet, namespace, "writes", container, volumes=volumes, restartPolicy="Never")
    status_when(kubelet, namespace, "writes", lambda status: "terminated" in status["state"])
    kubelet.api.delete("pods", "writes", namespace)
    assert (folder / "file").read_text() == "kept\n"


def test_a_pod_that_only_pretends_still_needs_its_gpu_and_its_secret(kubelet, namespace):
    container = {"envFrom": [{"secretRef": {"name": "login"}}], "resources": {"limits": {GPU: 1}}}
    start(kubelet, namespace, "pretends", container, tolerations=[{"key": GPU, "operator": "Exists"}])
    status = status_when(kubelet, namespace, "pretends", lambda s: waiting_reason(s) != "ContainerCreating")
    assert status["state"]["waiting"]["message"] == 'secret "login" not found'
    kubelet.api.create("secrets", {"metadata": {"name": "login"}}, namespace)
    status_when(kubelet, namespace, "pretends", lambda status: status["ready"])
    assert kubelet.api.get("pods", "pretends", namespace)["spec"]["nodeName"] == "with-gpu"
    assert kubelet.logs(namespace) == ""
