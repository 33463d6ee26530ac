"""Deployments whose pods pass the restricted Pod Security level, and their disruption budgets."""

from collections.abc import Iterator
from typing import Any

import msgspec
from kubernetes.utils.quantity import parse_quantity

from mirach_operator.children.names import DIGEST, MANAGED_BY, OPERATOR, STATUS_PORT, Labels, child
from mirach_operator.children.programs import Program
from mirach_operator.index import Index, digest
from mirach_operator.kinds import BUDGET, DEPLOYMENT, Manifest
from mirach_protocol.resource.pods import Pods, Resources

GPU_VENDOR = "nvidia.com/"
GPU = f"{GPU_VENDOR}gpu"
_IDS = dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), 65532)
_POD_SECURITY = {
    "runAsNonRoot": True,
    "fsGroupChangePolicy": "OnRootMismatch",
    "seccompProfile": {"type": "RuntimeDefault"},
}
_CONTAINER_SECURITY = {
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}
HTTP_CHECKS = tuple({"httpGet": {"port": STATUS_PORT, "path": path}} for path in ("/live", "/ready"))
GRPC_CHECKS = tuple({"grpc": {"port": STATUS_PORT, "service": name}} for name in ("liveness", ""))


def allowance(given: Resources, cpu: str, memory: str, gpus: int = 0) -> Manifest:
    """A limit without a request is its own request, so no default stands in for that."""
    requests, limits = (
        {name: str(each) for name, each in part.items()} for part in (given.requests, given.limits)
    )
    defaults = {name: each for name, each in {"cpu": cpu, "memory": memory}.items() if name not in limits}
    if gpus:  # the spec may name a slice of one instead, such as nvidia.com/mig-1g.10gb
        limits = (_gpus(requests | limits) or {GPU: str(gpus)}) | limits
    return {"requests": defaults | requests, "limits": limits}


def threads(resources: Manifest) -> int:
    """Left alone, a process starts one for each of the host's cores, and is throttled."""
    return max(1, int(parse_quantity(resources["limits"].get("cpu") or resources["requests"]["cpu"])))


def pod_template(
    program: Program,
    labels: Labels,
    pods: Pods,
    image: str,
    resources: Manifest,
    checks: tuple[Manifest, ...],
    grace_s: int,
    linger_s: int = 0,
) -> Manifest:
    """A stopping pod serves on for `linger_s` before it gets SIGTERM, and then has `grace_s`."""
    context = program.index.spec.pod_security_context
    live, ready = (check | {"timeoutSeconds": 5} for check in checks)
    container = {
        "name": program.component,
        "image": image,
        "args": program.args,
        "env": [*program.env, {"name": "OMP_NUM_THREADS", "value": str(threads(resources))}],
        "ports": [{"name": name, "containerPort": port} for name, port in program.ports.items()],
        "resources": resources,
        "volumeMounts": list(program.mounts.values()),
        "startupProbe": live | {"periodSeconds": 1, "failureThreshold": 600},
        "livenessProbe": live | {"periodSeconds": 10, "failureThreshold": 6},
        "readinessProbe": ready | {"periodSeconds": 2, "failureThreshold": 3},
        "securityContext": _CONTAINER_SECURITY,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    if linger_s:
        container["lifecycle"] = {"preStop": {"sleep": {"seconds": linger_s}}}
    tolerations = [_present(msgspec.to_builtins(each)) for each in pods.tolerations]
    if _gpus(resources["limits"]):
        tolerations.append({"key": GPU, "operator": "Exists", "effect": "NoSchedule"})
    spec = {
        "containers": [container],
        "volumes": list(program.volumes.values()),
        "securityContext": _POD_SECURITY | (_IDS if context is None else context),
        "serviceAccountName": program.index.spec.service_account_name,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "imagePullSecrets": [{"name": name} for name in program.index.spec.image_pull_secrets],
        "terminationGracePeriodSeconds": linger_s + grace_s,
        "nodeSelector": dict(pods.node_selector),
        "affinity": _over_zones(labels) | (pods.affinity or {}),
        "tolerations": tolerations,
        "priorityClassName": pods.priority_class_name,
        "runtimeClassName": pods.runtime_class_name,
        "topologySpreadConstraints": [_over_hosts(labels)],
    }
    metadata = {
        "labels": {**pods.pod_labels, **labels, MANAGED_BY: OPERATOR},
        "annotations": {**pods.pod_annotations, **program.annotations},
    }
    metadata["annotations"][DIGEST] = digest([metadata, spec])
    return {"metadata": metadata, "spec": _present(spec)}


def deployed(
    index: Index, name: str, labels: Labels, template: Manifest, replicas: int, surge: int | str
) -> Iterator[Manifest]:
    """With a surge, no pod stops until its replacement is ready. A budget could not protect a lone pod."""
    pace = {"maxSurge": surge, "maxUnavailable": 0 if surge else 1}
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": labels},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": pace},
        "progressDeadlineSeconds": index.spec.handover_seconds + 600,
        "revisionHistoryLimit": 0,
        "template": template,
    }
    yield child(index, DEPLOYMENT, name, labels, spec=spec)
    if replicas > 1:
        budget = {
            "selector": spec["selector"],
            "maxUnavailable": 1,
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        }
        yield child(index, BUDGET, name, labels, spec=budget)


def _gpus(amounts: dict[str, str]) -> dict[str, str]:
    return {name: amount for name, amount in amounts.items() if name.startswith(GPU_VENDOR)}


def _over_hosts(labels: Labels) -> Manifest:
    return {
        "topologyKey": "kubernetes.io/hostname",
        "maxSkew": 1,
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": labels},
        "matchLabelKeys": ["pod-template-hash"],
    }


def _over_zones(labels: Labels) -> Manifest:
    """As a second spread constraint, it would cancel the first on hosts that have no zone."""
    term = {"topologyKey": "topology.kubernetes.io/zone", "labelSelector": {"matchLabels": labels}}
    wish = {"weight": 50, "podAffinityTerm": term}
    return {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}}


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
