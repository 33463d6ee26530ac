"""Services: their names, as cluster DNS gives them, and their addresses, as kube-proxy serves them."""

import random
import socket
import threading
from contextlib import suppress


def hosts_file(mirror, namespace):
    """The names that a pod of this namespace can resolve."""
    lines = ["127.0.0.1 localhost"]
    for service in mirror.all("services"):
        name, home = service["metadata"]["name"], service["metadata"]["namespace"]
        records = [(service["spec"].get("clusterIP"), name)]
        if records[0][0] in ("None", None):
            pods = [(pod["status"]["podIP"], pod["spec"]) for pod in _endpoints(mirror, service)]
            records = [(ip, name) for ip, _ in pods]
            records += [(ip, f"{s['hostname']}.{name}") for ip, s in pods if s.get("subdomain") == name]
        endings = [f".{home}{end}" for end in (".svc.cluster.local", ".svc.cluster.local.", ".svc", "")]
        endings += [""] if home == namespace else []
        lines += [" ".join([ip, *(host + ending for ending in endings)]) for ip, host in records]
    return "\n".join(lines) + "\n"


def port_number(port, containers):
    named = {p.get("name"): p["containerPort"] for c in containers for p in c.get("ports", [])}
    return port if isinstance(port, int) else named[port]


def _endpoints(mirror, service):
    selector = service["spec"].get("selector")
    return [
        pod
        for pod in (mirror.all("pods") if selector else [])
        if pod["metadata"]["namespace"] == service["metadata"]["namespace"]
        and selector.items() <= pod["metadata"].get("labels", {}).items()
        and "podIP" in pod["status"]
        and (service["spec"].get("publishNotReadyAddresses") or _is_ready(pod))
    ]


def _is_ready(pod):
    conditions = {condition["type"]: condition["status"] for condition in pod["status"]["conditions"]}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


class Proxy:
    """A connection goes to one ready pod, at random, and stays there."""

    def __init__(self, address, mirror):
        self.address, self._mirror, self._listeners = address, mirror, {}

    def update(self, service):
        self._service = service
        for number in {port["port"] for port in service["spec"]["ports"]} - self._listeners.keys():
            self._listeners[number] = socket.create_server((self.address, number))
            _in_background(self._accept, number)

    def close(self):
        for listener in self._listeners.values():
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()

    def _accept(self, number):
        with suppress(OSError):
            while True:
                _in_background(self._connect, self._listeners[number].accept()[0], number)

    def _connect(self, caller, number):
        with caller, suppress(OSError, LookupError):
            target = {port["port"]: port["targetPort"] for port in self._service["spec"]["ports"]}[number]
            pod = random.choice(_endpoints(self._mirror, self._service))
            port = port_number(target, pod["spec"]["containers"])
            with socket.create_connection((pod["status"]["podIP"], port)) as server:
                replies = _in_background(_copy, server, caller)
                _copy(caller, server)
                replies.join()


def _copy(source, sink):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 18):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def _in_background(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
