"""Resources for the tests to apply."""

import copy

SECRET = {"name": "access", "key": "text"}
MODEL = {"path": "ranker-7", "claimName": "models"}
EVERYTHING = {
    "labels": {"width": "integer", "größe x": "string"},
    "deleteRetention": "1d 12h",
    "model": MODEL | {"canary": {"path": "ranker-8", "image": "example.org/ranker:8", "share": 5, "dim": 16}},
    "kafka": {
        "brokers": "a:9092, [::1]:9092",
        "partitions": 6,
        "propertiesSecret": SECRET,
        "fileSecrets": ["tls"],
    },
    "shards": 2,
    "replicas": 2,
    "device": "gpu",
    "resources": {"requests": {"cpu": "0.5", "memory": "1024Mi"}, "limits": {"cpu": 3}},
    "nodes": {
        "surge": False,
        "fronts": 2,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"key": "pool", "operator": "Equal", "value": "ads", "effect": "NoSchedule"}],
        "podLabels": {"team": "ads"},
        "podAnnotations": {"note": "$(HOME)"},
    },
    "routers": {"replicas": 1, "affinity": {"nodeAffinity": {}}},
    "redis": {"urlSecret": SECRET, "caSecret": {"name": "tls", "key": "ca.crt"}},
    "snapshots": {"claimName": "snapshots"},
    "tls": {"secretName": "tls", "verifyClients": True},
    "tracing": {"endpoint": "http://collector:4317", "sampleRatio": 1, "headersSecret": SECRET},
    "networkPolicy": {"clients": [{"namespaceSelector": {"matchLabels": {"team": "ads"}}}]},
    "imagePullSecrets": ["registry"],
    "serviceAccountName": "default",
}


def merged(base, patch):
    """As a JSON merge patch does it."""
    if not isinstance(patch, dict):
        return copy.deepcopy(patch)
    result = copy.deepcopy(base) if isinstance(base, dict) else {}
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        else:
            result[name] = merged(result.get(name), value)
    return result


def index(name="ads", **fields):
    spec = {"dim": 8, "attributes": {"country": "string"}, "kafka": {"brokers": "127.0.0.1:1"}}
    head = {"apiVersion": "mirach.dev/v1alpha1", "kind": "RetrievalIndex", "metadata": {"name": name}}
    return head | {"spec": merged(spec, fields)}
