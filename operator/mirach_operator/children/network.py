"""Services and network policies."""

import msgspec

from mirach_operator.children.names import (
    GRPC_PORT,
    METRICS_PORT,
    NAME,
    OPERATOR,
    STATUS_PORT,
    Labels,
    child,
    selector,
)
from mirach_operator.index import Index
from mirach_operator.kinds import POLICY, SERVICE, Manifest
from mirach_protocol.resource.surroundings import Peer

_OWN_NAMESPACE, _ALL_PODS = Peer(pod_selector={}), Peer(namespace_selector={})
_OPERATOR = Peer(namespace_selector={}, pod_selector={"matchLabels": {NAME: OPERATOR}})


def service(index: Index, name: str, labels: Labels, **more: object) -> Manifest:
    # With appProtocol, a mesh or gateway knows to balance each call.
    protocol = "tls" if index.spec.tls else "grpc"
    port = {"name": "grpc", "port": GRPC_PORT, "targetPort": "grpc", "appProtocol": protocol}
    spec = {"type": "ClusterIP", "selector": labels, "ports": [port], **more}
    return child(index, SERVICE, name, labels, spec=spec)


def policies(index: Index) -> list[Manifest]:
    """They limit only what comes in: where Kafka, Redis and collectors are is not known as addresses."""
    given = index.spec.network_policy
    if not given.enabled:
        return []
    monitors = (_ALL_PODS,) if given.monitors is None else (*given.monitors, _OPERATOR)
    clients = (_OWN_NAMESPACE,) if given.clients is None else given.clients
    routers = Peer(pod_selector={"matchLabels": selector(index, "router")})
    return [
        _policy(index, "monitors", None, monitors, METRICS_PORT, STATUS_PORT),
        _policy(index, "routers", "router", clients, GRPC_PORT),
        _policy(index, "nodes", "node", (routers,), GRPC_PORT),
    ]


def _policy(index: Index, name: str, component: str | None, peers: tuple[Peer, ...], *ports: int) -> Manifest:
    sources = [
        {field: value for field, value in msgspec.to_builtins(peer).items() if value is not None}
        for peer in peers
    ]
    rule = {"from": sources, "ports": [{"protocol": "TCP", "port": port} for port in ports]}
    spec = {
        "podSelector": {"matchLabels": selector(index, component)},
        "policyTypes": ["Ingress"],
        "ingress": [rule] if sources else [],  # a rule from nobody would admit everybody
    }
    return child(index, POLICY, f"{index.name}-{name}", selector(index, component), spec=spec)
