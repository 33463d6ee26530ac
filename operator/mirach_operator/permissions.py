"""The least RBAC that the operator needs, in each namespace that it watches. None is cluster-wide."""

from typing import Any

from mirach_operator.kinds import CHILDREN, CLAIM, EVENT, FEATURE, INDEX, NAMESPACE, POD, SECRET, Kind


def _rule(verbs: list[str], *kinds: Kind, suffix: str = "") -> dict[str, Any]:
    return {
        "apiGroups": [kinds[0].group],
        "resources": [kind.plural + suffix for kind in kinds],
        "verbs": verbs,
    }


RULES = [
    _rule(["get", "list", "watch"], INDEX, FEATURE),
    _rule(["update"], INDEX, FEATURE, suffix="/status"),
    *(_rule(["get", "list", "watch", "create", "update", "delete"], kind) for kind in CHILDREN),
    _rule(["list", "watch"], POD),
    _rule(["get"], SECRET),  # to see that one is missing or has changed, and to reach Redis
    _rule(["get"], CLAIM),  # to say that several hosts cannot share it
    _rule(["get"], NAMESPACE),  # its uid tells the features of this cluster from another's in one Redis
    _rule(["create"], EVENT),
]
