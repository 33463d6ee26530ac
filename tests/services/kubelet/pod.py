"""One pod, from its binding to its deletion, on a thread of its own."""

import threading
import time

from tests.services.kubelet.container import Container, timestamp
from tests.services.kubelet.network import hosts_file
from tests.services.kubelet.references import Missing
from tests.services.kubelet.volumes import Volume
from tests.services.kubernetes_api import Refused
from tests.services.process import HOST


class Pod:
    def __init__(self, kubelet, manifest, address):
        metadata, spec = manifest["metadata"], manifest["spec"]
        self.kubelet, self.manifest, self.address = kubelet, manifest, address
        self.name, self.namespace, self._uid = metadata["name"], metadata["namespace"], metadata["uid"]
        self.hostname, self.folder = spec.get("hostname", self.name)[:63], kubelet.folder / self._uid
        self.addresses = {"podIP": address, "hostIP": HOST}
        self.runs = kubelet.run(manifest) if callable(kubelet.run) else kubelet.run
        self.volumes = {volume["name"]: Volume(self, volume) for volume in spec.get("volumes", [])}
        policy = spec["restartPolicy"]
        self.containers = [Container(self, container, policy) for container in spec["containers"]]
        policy = "Never" if policy == "Never" else "OnFailure"
        self._inits = [Container(self, init, policy) for init in spec.get("initContainers", []) if self.runs]
        self.wake, self._start_time = threading.Event(), timestamp()
        self._is_gone = self._is_mounted = False
        self._sync_at, self._hosts_changes, self._reported = 0.0, None, None
        self._conditions, self._warnings = {}, set()

    @property
    def is_ending(self):
        return self._is_gone or "deletionTimestamp" in self.manifest["metadata"]

    def update(self, manifest, is_gone):
        old, new = self.manifest["metadata"], manifest["metadata"]
        self.manifest, self._is_gone = manifest, is_gone
        if any(old.get(part) != new.get(part) for part in ("labels", "annotations")):
            self._sync_at = 0.0
        self.wake.set()

    def work(self):
        everything = self._inits + self.containers
        try:
            while not self.kubelet.stopping.is_set():
                self.wake.clear()
                self._step()
                self._report()
                if self.is_ending and not any("running" in container.state for container in everything):
                    options = {"gracePeriodSeconds": 0, "preconditions": {"uid": self._uid}}
                    return self._write(self.kubelet.api.delete, "pods", self.name, self.namespace, **options)
                self.wake.wait(0.05 if self.runs else 0.5)
        finally:
            for container in everything:
                container.kill()

    def warn(self, reason, message):
        if (reason, message) not in self._warnings:
            self._warnings.add((reason, message))
            subject = {"kind": "Pod", "name": self.name, "namespace": self.namespace, "uid": self._uid}
            event = {"metadata": {"generateName": f"{self.name}."}, "involvedObject": subject}
            event |= {"type": "Warning", "reason": reason, "message": message, "lastTimestamp": timestamp()}
            self._write(self.kubelet.api.create, "events", event, self.namespace)

    def _step(self):
        if self.is_ending:
            grace_s = 0 if self._is_gone else self.manifest["metadata"]["deletionGracePeriodSeconds"]
            for container in self._inits + self.containers:
                container.stop(grace_s)
        elif time.monotonic() >= self._sync_at:
            self._sync_volumes()
        if self.runs and self._hosts_changes != (changes := self.kubelet.mirror.changes):
            self._hosts_changes, draft = changes, self.folder / "etc" / "draft"
            draft.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(
                f"{self.address} {self.hostname}\n{hosts_file(self.kubelet.mirror, self.namespace)}"
            )
            draft.replace(draft.with_name("hosts"))
        if self._is_mounted:
            for container in self._unfinished_inits()[:1] or self.containers:
                container.step()

    def _sync_volumes(self):
        self._sync_at = time.monotonic() + self.kubelet.sync_s
        for name, volume in self.volumes.items():
            try:
                volume.sync()
            except Missing as error:
                self._sync_at = time.monotonic() + 0.5
                return self.warn("FailedMount", f'MountVolume.SetUp failed for volume "{name}" : {error}')
        self._is_mounted = True

    def _unfinished_inits(self):
        return [init for init in self._inits if init.exit_code != 0]

    def _report(self):
        containers = [container.status() for container in self.containers]
        is_ready = all(status["ready"] for status in containers)
        truths = {"Initialized": not self._unfinished_inits(), "ContainersReady": is_ready, "Ready": is_ready}
        for kind, truth in truths.items():
            if self._conditions.get(kind, {}).get("status") != str(truth):
                self._conditions[kind] = {
                    "type": kind,
                    "status": str(truth),
                    "lastTransitionTime": timestamp(),
                }
        status = (self.addresses if self._is_mounted else {}) | {
            "phase": self._phase(containers),
            "startTime": self._start_time,
            "conditions": list(self._conditions.values()),
            "containerStatuses": containers,
            "initContainerStatuses": [init.status() for init in self._inits],
        }
        if status != self._reported:
            self._reported, patch = status, {"metadata": {"uid": self._uid}, "status": status}
            name = f"{self.name}/status"
            self._write(self.kubelet.api.patch, "pods", name, patch, self.namespace, "strategic-merge")

    def _phase(self, containers):
        codes = [container.exit_code for container in self.containers]
        if any(init.exit_code for init in self._inits):
            return "Failed"
        if None not in codes:
            return "Failed" if any(codes) else "Succeeded"
        is_new = any("waiting" in status["state"] and not status["lastState"] for status in containers)
        return "Pending" if is_new else "Running"

    def _write(self, call, *arguments, **options):
        """A refusal is no fault once the pod, or its namespace, is on the way out."""
        try:
            call(*arguments, **options)
        except Refused as error:
            current = self.kubelet.api.get("pods", self.name, self.namespace)
            if current and current["metadata"]["uid"] == self._uid and "Terminating" not in str(error):
                raise
