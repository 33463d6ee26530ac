"""A real Kubernetes control plane on loopback: etcd, API server, controller manager and scheduler.

    with required(), Kubernetes(crds=[folder]) as cluster:
        cluster.add_node("a"); cluster.add_node("b", gpus=8)
        namespace = cluster.add_namespace()
        cluster.apply({...}, namespace=namespace)                # or YAML text, or a Path
        cluster.api.get("statefulsets", "ads-0", namespace)      # see kubernetes_api.py; cheap to poll
        cluster.kubectl("get", "pods", "-n", namespace); cluster.helm("install", ...)
        path = cluster.kubeconfig_for(namespace, "operator")     # of a ServiceAccount
        cluster.writes(namespace, "operator")                    # what that account has asked to change

RBAC is on, and every namespace enforces the restricted Pod Security level. No command reads the user's own
kubeconfig. Pods are scheduled and stay Pending: kubelet/ runs them.
"""

import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path

import trustme
from urllib3.exceptions import HTTPError

from tests.services.kubernetes_api import Api, Refused
from tests.services.process import HOST, Service, conda_programs, free_ports, is_listening, wait_until

VERSION = "1.34.3"
PATIENCE_S = 180  # for what takes a second on idle cores; only a failing test waits it out
GPU = "nvidia.com/gpu"
_USERS = {
    "admin": "admin,1,system:masters",
    "kube-controller-manager": "system:kube-controller-manager,2",
    "kube-scheduler": "system:kube-scheduler,3",
}
# Nodes send no heartbeat, so their pods would be evicted; and endpoints may not be on loopback.
_IDLE_CONTROLLERS = ("node-lifecycle", "endpoints", "endpointslice", "endpointslice-mirroring")
_POD_SECURITY = {
    "apiVersion": "pod-security.admission.config.k8s.io/v1",
    "kind": "PodSecurityConfiguration",
    "defaults": {"enforce": "restricted", "warn": "restricted"},
}
_ADMISSION = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "AdmissionConfiguration",
    "plugins": [{"name": "PodSecurity", "configuration": _POD_SECURITY}],
}
_WRITES = {"create", "update", "patch", "delete", "deletecollection"}
_AUDIT = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived", "ResponseStarted"],
    "rules": [
        {"level": "None", "userGroups": ["system:serviceaccounts:kube-system"]},
        {"level": "Metadata", "userGroups": ["system:serviceaccounts"]},
    ],
}


def programs():
    """The folder with kubectl and helm, for what needs no cluster."""
    packages = [f"kubernetes-{part}={VERSION}" for part in ("server", "client")]
    return conda_programs(f"kubernetes-{VERSION}", *packages, "etcd=3.4.16", "kubernetes-helm=4.2.0")


class _Component(Service):
    def __init__(self, program, flags, is_ready=lambda: True):
        super().__init__()
        self.program, self.flags, self.is_ready = program, flags, is_ready

    def command(self):
        return [self.program, *(f"--{name}={value}" for name, value in self.flags.items())]


class Kubernetes:
    """`crds` go to `apply` before the controllers start: they notice later kinds only within 30 s."""

    def __init__(self, crds=()):
        self.programs, self.crds = programs(), crds
        self.components = {}

    def __enter__(self):
        with ExitStack() as self._held:
            self.folder = Path(tempfile.mkdtemp(prefix="mirach-kubernetes-"))
            self._held.callback(shutil.rmtree, self.folder)
            self.network = self._reserve_network()
            self._start_api_server()
            self._start_controllers()
            self._held = self._held.pop_all()
        return self

    def __exit__(self, *_):
        self._held.close()

    def kubectl(self, *arguments, stdin=None, kubeconfig=None):
        """Standard output. A failure raises Refused, with standard error as its message."""
        return self._run("kubectl", arguments, stdin, kubeconfig)

    def helm(self, *arguments):
        return self._run("helm", arguments)

    def apply(self, *sources, namespace="default"):
        """`kubectl apply --server-side` of objects, YAML text, files and folders."""
        files = [source for source in sources if isinstance(source, Path)]
        texts = [json.dumps(s) if isinstance(s, dict) else s for s in sources if s not in files]
        flags = [f"--filename={name}" for name in files + ["-"] * bool(texts)]
        # Unlike --namespace, a context's namespace gives way to an object's own.
        kubeconfig = self._write_kubeconfig(self._tokens["admin"], namespace)
        stdin = "".join(f"---\n{text}\n" for text in texts)
        return self.kubectl("apply", "--server-side", *flags, stdin=stdin, kubeconfig=kubeconfig)

    def await_crds(self):
        """`kubectl wait` fails on a CRD without a status, and clients learn of a kind only after that."""
        for crd in self.api.list("customresourcedefinitions"):
            plural = crd["spec"]["names"]["plural"]
            wait_until(lambda plural=plural: plural in self.api.discover(), PATIENCE_S, f"the kind {plural}")

    def add_namespace(self, name=None):
        """Returns the name, a fresh one by default, once it can hold pods."""
        name = name or f"test-{secrets.token_hex(4)}"
        self.api.create("namespaces", {"metadata": {"name": name}})
        wait_until(lambda: self.api.get("serviceaccounts", "default", name), PATIENCE_S, f"namespace {name}")
        return name

    def add_node(self, name, gpus=0, labels=None, pods=1000):
        """A ready node. One with GPUs is tainted, as cloud providers do it."""
        capacity = {"cpu": "1000", "memory": "4Ti", "ephemeral-storage": "4Ti", "pods": str(pods)}
        capacity |= {GPU: str(gpus)} if gpus else {}
        labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"} | (labels or {})
        status = {"capacity": capacity, "conditions": [{"type": "Ready", "status": "True"}]}
        self.api.create("nodes", {"metadata": {"name": name, "labels": labels}, "status": status})
        # This also drops the not-ready taint that admission gives every new node.
        taints = [{"key": GPU, "value": "present", "effect": "NoSchedule"}] if gpus else []
        self.api.patch("nodes", name, {"spec": {"taints": taints}})

    def token_for(self, namespace, account):
        request = {"spec": {"expirationSeconds": 4 * 3600}}
        path = self.api.path("serviceaccounts", f"{account}/token", namespace)
        return self.api.call("POST", path, request)["status"]["token"]

    def kubeconfig_for(self, namespace, account):
        return self._write_kubeconfig(self.token_for(namespace, account), namespace)

    def requests(self, namespace, account, since_s=0):
        """A ServiceAccount's requests as (verb, URI, HTTP status). Each is logged just after its reply."""
        *lines, _unfinished = (self.folder / "audit.log").read_text().split("\n")
        return [
            (event["verb"], event["requestURI"], event.get("responseStatus", {}).get("code"))
            for event in map(json.loads, lines)
            if event["user"]["username"] == f"system:serviceaccount:{namespace}:{account}"
            and datetime.fromisoformat(event["requestReceivedTimestamp"]).timestamp() >= since_s
        ]

    def writes(self, namespace, account, since_s=0):
        return [request for request in self.requests(namespace, account, since_s) if request[0] in _WRITES]

    def _reserve_network(self):
        """`127.N`, for Services and pods. A bound socket keeps the machine's other clusters out of it."""
        for number in range(64, 255):
            with suppress(OSError):
                self._held.enter_context(socket.create_server((f"127.{number}.255.254", 7399)))
                return f"127.{number}"
        raise OSError("no address from 127.64.255.254 to 127.254.255.254 can be bound")

    def _start_api_server(self):
        port, etcd_port, peer_port = free_ports(3)
        self.port, self.url = port, f"https://{HOST}:{port}"
        etcd, peer = f"http://{HOST}:{etcd_port}", f"http://{HOST}:{peer_port}"
        flags = {"listen-client-urls": etcd, "advertise-client-urls": etcd, "listen-peer-urls": peer}
        flags |= {"initial-advertise-peer-urls": peer, "initial-cluster": f"default={peer}"}
        # Without it, a watch from the present times out on this release of etcd.
        flags |= {"experimental-watch-progress-notify-interval": "500ms"}
        self._start("etcd", flags, lambda: is_listening(etcd_port))
        certificate = self._write_credentials()
        self.kubeconfig = self._write_kubeconfig(self._tokens["admin"])
        self.api = self._held.enter_context(Api(self.url, self.authority, self._tokens["admin"]))
        users = "".join(f"{self._tokens[name]},{user}\n" for name, user in _USERS.items())
        flags = {
            "etcd-servers": etcd,
            "bind-address": HOST,
            "advertise-address": HOST,
            "secure-port": port,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": f"{self.network}.0.0/20",
            "tls-cert-file": certificate,
            "tls-private-key-file": certificate,
            "token-auth-file": self._write("users.csv", users),
            "authorization-mode": "RBAC",
            "enable-admission-plugins": "OwnerReferencesPermissionEnforcement",
            "admission-control-config-file": self._write("admission.json", json.dumps(_ADMISSION)),
            "audit-policy-file": self._write("audit.json", json.dumps(_AUDIT)),
            "audit-log-path": self._write("audit.log", ""),
            "service-account-issuer": self.url,
            "service-account-key-file": self._signing_key,
            "service-account-signing-key-file": self._signing_key,
        }
        self._start("kube-apiserver", flags, self._is_answering)

    def _start_controllers(self):
        if self.crds:
            self.apply(*self.crds)
            self.await_crds()
        controllers = {
            "use-service-account-credentials": "true",
            "root-ca-file": self.authority,
            "flex-volume-plugin-dir": self.folder / "flex",
            "controllers": ",".join(["*", *(f"-{name}-controller" for name in _IDLE_CONTROLLERS)]),
        }
        for name, flags in {"kube-controller-manager": controllers, "kube-scheduler": {}}.items():
            flags |= {"kubeconfig": self._write_kubeconfig(self._tokens[name]), "secure-port": 0}
            self._start(name, flags | {"leader-elect": "false", "kube-api-qps": 200, "kube-api-burst": 400})
        wait_until(
            lambda: self.api.get("serviceaccounts", "default", "default"), PATIENCE_S, "the controllers"
        )

    def _start(self, name, flags, *is_ready):
        self.components[name] = self._held.enter_context(_Component(self.programs / name, flags, *is_ready))

    def _is_answering(self):
        with suppress(Refused, HTTPError):
            return is_listening(self.port) and self.api.request("GET", "/readyz").data == b"ok"
        return False

    def _write_credentials(self):
        authority = trustme.CA()
        self.authority = self._write("ca.crt", authority.cert_pem.bytes().decode())
        self._tokens = {name: secrets.token_hex(16) for name in _USERS}
        self._signing_key = self._write("signing.key", trustme.CA().private_key_pem.bytes().decode())
        issued = authority.issue_cert(HOST).private_key_and_cert_chain_pem
        return self._write("server.pem", issued.bytes().decode())

    def _write_kubeconfig(self, token, namespace="default"):
        server = {"server": self.url, "certificate-authority": str(self.authority)}
        context = {"cluster": "test", "user": "test", "namespace": namespace}
        settings = {"apiVersion": "v1", "kind": "Config", "current-context": "test"}
        for part, value in {"cluster": server, "user": {"token": token}, "context": context}.items():
            settings[f"{part}s"] = [{"name": "test", part: value}]
        return self._write(f"{secrets.token_hex(8)}.kubeconfig", json.dumps(settings))

    def _write(self, name, text):
        (path := self.folder / name).write_text(text)
        return path

    def _run(self, name, arguments, stdin=None, kubeconfig=None):
        command = [self.programs / name, f"--kubeconfig={kubeconfig or self.kubeconfig}", *arguments]
        environment = {"HOME": str(self.folder), "PATH": os.defpath}
        result = subprocess.run(
            list(map(str, command)), input=stdin or "", env=environment, capture_output=True, text=True
        )
        if result.returncode:
            raise Refused(result.stderr.strip())
        return result.stdout
