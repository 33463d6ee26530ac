"""Carries out an index's plan.

Every write names the version that it was planned from. So a step may be cut short anywhere, and another
operator, or a mirror that lags, costs only a refused write.
"""

import dataclasses
import time
from datetime import UTC, datetime

import msgspec

from mirach_operator.definitions.status import IndexStatus
from mirach_operator.index import Images, Index, status_of
from mirach_operator.kinds import CHILDREN, INDEX, POD, Manifest
from mirach_operator.planning.plan import Plan, Planner
from mirach_operator.planning.report import events, refused
from mirach_operator.planning.view import View, is_ending, name_of
from mirach_operator.running.api import Api, Refused
from mirach_operator.running.inspector import Inspector
from mirach_operator.running.mirror import Key, Mirror
from mirach_operator.running.surveyor import Readings
from mirach_operator.running.writer import Writer
from mirach_protocol.errors import InvalidInput

_OUTDATED_S, _DISPUTED_S = 0.1, 5.0
_TROUBLED_S, _HEALTHY_S = 2.0, 5.0  # between steps that no change calls for


@dataclasses.dataclass
class _Memory:
    """Of one index. It only saves work, so a restart loses nothing."""

    uid: str
    inspector: Inspector
    planner: Planner
    writer: Writer
    index: Index | None = None  # as its spec was last read
    said: tuple[IndexStatus, float] | None = None  # the last status written here, and when

    def is_disputed(self, old: IndexStatus, new: IndexStatus) -> bool:
        """Two operators hear of a problem at different times, and must not keep correcting each other."""
        said, at_s = self.said or (old, 0)
        is_repeat = said != old and _reasons(said) == _reasons(new) and time.monotonic() < at_s + _DISPUTED_S
        return is_repeat and _decisions(old) == _decisions(new)


class Reconciler:
    def __init__(self, api: Api, mirror: Mirror, readings: dict[Key, Readings], images: Images) -> None:
        self._api, self._mirror, self._readings, self._images = api, mirror, readings, images
        self._memories: dict[Key, _Memory] = {}

    async def step(self, key: Key) -> float | None:
        resource = self._mirror.index(key)
        if resource is None or is_ending(resource):
            self._memories.pop(key, None)
            return None
        if key not in self._readings and "status" in resource:
            return None  # after a restart, a status without the first survey would only be taken back
        memory, uid = self._memories.get(key), resource["metadata"]["uid"]
        if memory is None or memory.uid != uid:
            parts = Inspector(self._api), Planner(), Writer(self._api, self._mirror)
            memory = self._memories[key] = _Memory(uid, *parts)
        try:
            planned = await self._plan(key, resource, memory)
            await self._carry_out(key, resource, memory, planned)
        except Refused as error:
            if error.code not in (404, 409):
                raise
            return _OUTDATED_S
        return _TROUBLED_S if _is_degraded(planned.status) else _HEALTHY_S

    async def _plan(self, key: Key, resource: Manifest, memory: _Memory) -> Plan:
        now = datetime.now(UTC)
        try:
            if not (memory.index and memory.index.generation == resource["metadata"]["generation"]):
                memory.index = Index.of(resource, self._images)
        except InvalidInput as error:
            return Plan(refused(status_of(resource), resource["metadata"]["generation"], str(error), now), [])
        index = dataclasses.replace(memory.index, status=status_of(resource))
        found = await memory.inspector.findings(index)
        status = msgspec.structs.replace(index.status, secrets=found.fingerprints)
        view = View(
            now,
            {(kind.name, name_of(each)): each for kind in CHILDREN for each in self._mirror.of(kind, key)},
            self._mirror.of(POD, key),
            self._readings.get(key, {}),
            memory.writer.problems(),
            found.missing_secrets,
            found.unshared_claims,
        )
        return memory.planner.plan(dataclasses.replace(index, status=status), view)

    async def _carry_out(self, key: Key, resource: Manifest, memory: _Memory, planned: Plan) -> None:
        old, due = status_of(resource), memory.writer.due(planned.writes)
        status = old if memory.is_disputed(old, planned.status) else planned.status
        if status != old:
            self._mirror.note(INDEX, await self._api.replace_status(INDEX, resource, status))
            memory.said = status, time.monotonic()
        elif due:
            await self._require_latest(key, resource)
        try:
            await memory.writer.write_all(resource, due)
        finally:
            for event in events(old, status):
                await self._api.announce(resource, event)

    async def _require_latest(self, key: Key, resource: Manifest) -> None:
        latest = await self._api.get(INDEX, *key)
        if latest is None:
            self._mirror.drop(INDEX, resource)
        elif latest["metadata"]["resourceVersion"] != resource["metadata"]["resourceVersion"]:
            self._mirror.note(INDEX, latest)
        else:
            return
        raise Refused(409, "the index has changed")


def _is_degraded(status: IndexStatus) -> bool:
    return any((each.type, each.status) == ("Degraded", "True") for each in status.conditions)


def _reasons(status: IndexStatus) -> tuple:
    return status.observed_generation, status.replicas, [each.reason for each in status.conditions]


def _decisions(status: IndexStatus) -> tuple:
    return status.observed_generation, status.sets, status.secrets
