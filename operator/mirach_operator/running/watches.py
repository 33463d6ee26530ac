"""kopf watches, and its handlers only fill the mirror.

No handler keeps state in a resource or needs a finalizer, so deleting one never waits for the operator.
"""

from collections.abc import Callable, Sequence
from typing import Any

import kopf

from mirach_operator.kinds import WATCHED, Kind
from mirach_operator.running.mirror import Mirror, label_selector


async def watch(mirror: Mirror, namespaces: Sequence[str], health_url: str | None) -> None:
    """Until SIGTERM or Ctrl-C."""
    await kopf.operator(
        registry=_handlers(mirror),
        settings=_settings(),
        standalone=True,
        clusterwide=not namespaces,
        namespaces=namespaces,
        liveness_endpoint=health_url,
    )


def _handlers(mirror: Mirror) -> kopf.OperatorRegistry:
    def handler(kind: Kind) -> Callable[..., Any]:
        async def on_event(event: kopf.RawEvent, **_: object) -> None:
            (mirror.drop if event["type"] == "DELETED" else mirror.note)(kind, dict(event["object"]))

        return on_event

    registry = kopf.OperatorRegistry()
    kopf.on.login(registry=registry)(kopf.login_via_client)
    for kind in WATCHED:
        kopf.on.event(kind.api_version, kind.plural, id=kind.plural, registry=registry)(handler(kind))
    return registry


class _NoEssence(kopf.DiffBaseStorage):
    """kopf would copy and compare each object that it sees, for a kind of handler that is not used here."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        pass


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.persistence.diffbase_storage = _NoEssence()
    settings.scanning.disabled = True  # it would need rights over the whole cluster
    settings.watching.server_timeout, settings.watching.client_timeout = 300, 310  # or a watch can stall
    settings.watching.connect_timeout = 10
    for kind in WATCHED:
        if selector := label_selector(kind):
            settings.watching.label_selectors[kind.api_version, kind.plural] = selector
    return settings
