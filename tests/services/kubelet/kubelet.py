"""Hands each scheduled pod to a worker, and each Service and claim to what stands in for it."""

import itertools
import shutil
import tempfile
import threading
import traceback
from pathlib import Path

from tests.services.kubelet import sandbox
from tests.services.kubelet.mirror import Mirror
from tests.services.kubelet.network import Proxy
from tests.services.kubelet.pod import Pod
from tests.services.kubernetes import PATIENCE_S
from tests.services.process import wait_until


class Kubelet:
    """The options are attributes too, and may change at any time.

    run: whether to start processes; or a function of the pod that says so. Other pods only pretend: their
        Secrets and ConfigMaps must exist, and then they are ready while `is_ready(pod)`.
    absent_images: names that cannot be pulled.
    environment: more variables for the image.
    backoff_s: the wait before a second restart, which then doubles.
    sync_s: how often mounted files are refreshed. As on a real node, a change of the pod's labels or
        annotations refreshes them at once.
    """

    def __init__(
        self, cluster, run=True, is_ready=None, absent_images=(), environment=None, backoff_s=10, sync_s=60
    ):
        self.cluster, self.api = cluster, cluster.api
        self.run, self.is_ready = run, is_ready or (lambda pod: True)
        self.absent_images, self.environment = set(absent_images), environment or {}
        self.backoff_s, self.sync_s = backoff_s, sync_s
        if run:
            sandbox.program()
        self.stopping = threading.Event()
        self._pods, self._proxies, self._threads, self._faults = {}, {}, [], []
        self._numbers = itertools.count(16 * 256)  # Services have the addresses below

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="mirach-kubelet-"))
        self.mirror = Mirror(self.api, self.spawn)
        self.mirror.follow("services", self._on_service)
        self.mirror.follow("pods", self._on_pod)
        self.mirror.follow("persistentvolumeclaims", self._on_claim)
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.mirror.close()
        for pod in list(self._pods.values()):
            pod.wake.set()
        for thread in self._threads:
            thread.join()
        for proxy in self._proxies.values():
            proxy.close()
        shutil.rmtree(self.folder)
        if self._faults:
            raise RuntimeError("the stand-in kubelet failed:\n" + "\n".join(self._faults))

    def address(self, namespace, service, port=None):
        """`port` is a name or a number; by default the Service's first."""
        spec = self.api.get("services", service, namespace)["spec"]
        number = next(p["port"] for p in spec["ports"] if port in (None, p.get("name"), p["port"]))
        proxies = self._proxies.values
        wait_until(lambda: any(p.address == spec["clusterIP"] for p in list(proxies())), PATIENCE_S, service)
        return f"{spec['clusterIP']}:{number}"

    def logs(self, namespace, name=None):
        """Of all runs of the pods that have had this name, or of all in the namespace."""
        files = [file for pod in self._named(namespace, name) for file in sorted(pod.folder.glob("*.log"))]
        return "".join(f"== {file.stem}\n{file.read_text(errors='replace')}" for file in files)

    def crash(self, namespace, name):
        """SIGKILL for the pod's containers, which then restart."""
        for container in self._named(namespace, name)[-1].containers:
            container.kill()

    def exit_codes(self, namespace):
        """Of every container that there has been. None for one that has not ended for good."""
        return [each.exit_code for pod in self._named(namespace, None) for each in pod.containers]

    def add_claim(self, namespace, name):
        modes = ["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany"]
        spec = {"accessModes": modes, "resources": {"requests": {"storage": "1Gi"}}}
        self.api.create("persistentvolumeclaims", {"metadata": {"name": name}, "spec": spec}, namespace)
        return self.claim_folder(namespace, name)

    def claim_folder(self, namespace, name):
        folder = self.folder / self.api.get("persistentvolumeclaims", name, namespace)["metadata"]["uid"]
        folder.mkdir(exist_ok=True)
        return folder

    def spawn(self, work):
        def guarded():
            try:
                work()
            except Exception:
                traceback.print_exc()
                self._faults.append(traceback.format_exc())

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _named(self, namespace, name):
        pods = list(self._pods.values())
        return [pod for pod in pods if pod.namespace == namespace and name in (None, pod.name)]

    def _on_pod(self, manifest, is_gone):
        uid = manifest["metadata"]["uid"]
        if uid in self._pods:
            self._pods[uid].update(manifest, is_gone)
        elif manifest["spec"].get("nodeName") and not is_gone:
            address = "{}.{}.{}".format(self.cluster.network, *divmod(next(self._numbers), 256))
            self._pods[uid] = Pod(self, manifest, address)
            self.spawn(self._pods[uid].work)

    def _on_service(self, service, is_gone):
        uid, spec = service["metadata"]["uid"], service["spec"]
        if is_gone and uid in self._proxies:
            self._proxies.pop(uid).close()
        elif self.run and not is_gone and spec.get("selector") and spec["clusterIP"] != "None":
            proxy = self._proxies.get(uid) or Proxy(spec["clusterIP"], self.mirror)
            proxy.update(service)
            self._proxies[uid] = proxy

    def _on_claim(self, claim, is_gone):
        """Provisions a volume, which the real controller then binds."""
        metadata, spec = claim["metadata"], claim["spec"]
        name = f"pvc-{metadata['uid']}"
        if is_gone or spec.get("volumeName") or self.api.get("persistentvolumes", name):
            return
        volume = {
            "accessModes": spec["accessModes"],
            "capacity": spec["resources"]["requests"],
            "storageClassName": spec.get("storageClassName", ""),
            "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
            "hostPath": {"path": str(self.folder / metadata["uid"])},
        }
        self.api.create("persistentvolumes", {"metadata": {"name": name}, "spec": volume})
