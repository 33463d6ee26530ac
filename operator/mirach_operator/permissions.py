"""The least RBAC that the operator needs, in each namespace that it watches. None is cluster-wide."""

from typing import Any

from mirach_operator.kinds import CHILDREN, EVENT, FEATURE, INDEX, POD, SECRET, Kind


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
    _rule(["get"], SECRET),  # to say that one is missing, and to release features to Redis
    _rule(["create"], EVENT),
]
