"""A container's probes."""

import http.client
import signal
import socket
import ssl
import subprocess
import time

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.services.kubelet.network import port_number

_DIRECT = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


class Probe:
    """`verdict` is None until one of the thresholds is reached. An absent probe always passes."""

    def __init__(self, kind, container):
        self._kind, self._container = kind, container
        self._spec = container.spec.get(f"{kind}Probe", {})
        self._due = time.monotonic() + self._spec.get("initialDelaySeconds", 0)
        self._passed, self._streak = None, 0
        self.verdict = None if self._spec else True

    def check(self):
        if self._spec and time.monotonic() >= self._due:
            self._due = time.monotonic() + self._spec["periodSeconds"]
            if problem := attempt(self._spec, self._container, self._spec["timeoutSeconds"]):
                self._container.pod.warn("Unhealthy", f"{self._kind.title()} probe failed: {problem}")
            passed = not problem
            self._passed, self._streak = passed, self._streak + 1 if passed == self._passed else 1
            if self._streak >= self._spec["successThreshold" if passed else "failureThreshold"]:
                self.verdict = passed
        return self.verdict


def attempt(action, container, timeout_s):
    """What went wrong, if anything. `action` is a probe or a lifecycle hook."""
    (kind,) = action.keys() & _ACTIONS.keys()
    try:
        return _ACTIONS[kind](action[kind], container, timeout_s)
    except grpc.RpcError as error:
        return error.code().name
    except (OSError, http.client.HTTPException) as error:
        return repr(error)


def _grpc(action, container, timeout_s):
    with grpc.insecure_channel(f"{container.pod.address}:{action['port']}", _DIRECT) as channel:
        question = health_pb2.HealthCheckRequest(service=action.get("service"))
        reply = health_pb2_grpc.HealthStub(channel).Check(question, timeout=timeout_s)
    status = reply.ServingStatus.Name(reply.status)
    return status != "SERVING" and f'service unhealthy (responded with "{status}")'


def _http(action, container, timeout_s):
    address = container.pod.address, port_number(action["port"], [container.spec])
    connection = http.client.HTTPConnection(*address, timeout_s)
    if action["scheme"] == "HTTPS":  # the kubelet checks no certificate either
        unchecked = ssl._create_unverified_context()
        connection = http.client.HTTPSConnection(*address, timeout=timeout_s, context=unchecked)
    try:
        headers = {header["name"]: header["value"] for header in action.get("httpHeaders", [])}
        connection.request("GET", action["path"], headers=headers)
        status = connection.getresponse().status
    finally:
        connection.close()
    return status >= 400 and f"HTTP probe failed with statuscode: {status}"


def _tcp(action, container, timeout_s):
    port = port_number(action["port"], [container.spec])
    socket.create_connection((container.pod.address, port), timeout_s).close()


def _exec(action, container, timeout_s):
    """In a second sandbox with the same mounts."""
    with container.sandbox.start(action["command"], subprocess.PIPE) as process:
        try:
            output = b"".join(process.communicate(timeout=timeout_s)).decode(errors="replace")
        except subprocess.TimeoutExpired:
            process.send(signal.SIGKILL)
            return "command timed out"
    return process.returncode and f"exit status {process.returncode}: {output}"


def _sleep(action, container, timeout_s):
    container.pod.kubelet.stopping.wait(min(action["seconds"], timeout_s))


_ACTIONS = {"grpc": _grpc, "httpGet": _http, "tcpSocket": _tcp, "exec": _exec, "sleep": _sleep}
