"""The kinds of object that the operator deals in."""

from typing import Any, NamedTuple

from mirach_protocol.resource.index import KIND
from mirach_protocol.resource.notation import API_VERSION

Manifest = dict[str, Any]


class Kind(NamedTuple):
    name: str
    api_version: str
    plural: str

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]


INDEX = Kind(KIND, API_VERSION, "retrievalindexes")
FEATURE = Kind("Feature", API_VERSION, "features")
POLICY = Kind("NetworkPolicy", "networking.k8s.io/v1", "networkpolicies")
CONFIG_MAP = Kind("ConfigMap", "v1", "configmaps")
SERVICE = Kind("Service", "v1", "services")
DEPLOYMENT = Kind("Deployment", "apps/v1", "deployments")
BUDGET = Kind("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets")
POD = Kind("Pod", "v1", "pods")
SECRET = Kind("Secret", "v1", "secrets")
CLAIM = Kind("PersistentVolumeClaim", "v1", "persistentvolumeclaims")
NAMESPACE = Kind("Namespace", "v1", "namespaces")
EVENT = Kind("Event", "v1", "events")

CHILDREN = (POLICY, CONFIG_MAP, SERVICE, DEPLOYMENT, BUDGET)  # in the order that they are created in
WATCHED = (INDEX, FEATURE, *CHILDREN, POD)
