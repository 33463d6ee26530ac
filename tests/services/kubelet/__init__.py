"""A stand-in for every node's kubelet, and for cluster DNS and kube-proxy. Real ones would alter the machine.

    with required(), Kubernetes() as cluster, Kubelet(cluster) as kubelet:
        ...                                               # add a node and apply something
        kubelet.address(namespace, "ads", "grpc")         # a ClusterIP Service, which follows its ready pods
        kubelet.logs(namespace, "ads-0"); kubelet.crash(namespace, "ads-0")
        folder = kubelet.add_claim(namespace, "models")   # a PersistentVolumeClaim; fill the folder

Every image is this checkout, with `mirach` as its entrypoint. A container is a process in a bubblewrap
sandbox, with its pod's command, environment, mounts, user, host name and read-only root. Probes, restarts,
statuses, events and deletion follow the kubelet's. Where it differs from a cluster:

- Pods share the machine's loopback network, so they reach services at 127.0.0.1. Each has an address of its
  own, which replaces `0.0.0.0` in its arguments and environment. Network policies are not enforced.
- Names come from each pod's /etc/hosts. Resource limits are not enforced.
- The checkout is writable, so that pods share its compiled kernels.

What is not supported, such as a sidecar, raises when the block ends.
"""

from tests.services.kubelet.kubelet import Kubelet

__all__ = ["Kubelet"]
