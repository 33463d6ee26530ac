"""Carries out an index's plan.

Every write names the version that it was planned from. So a step may be cut short anywhere, and another
operator, or a mirror that lags, costs only a refused write.
"""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from mirach_operator.children.names import DIGEST, INSTANCE, MANAGED_BY, OPERATOR
from mirach_operator.definitions.status import IndexStatus
from mirach_operator.index import Images, Index, digest, status_of
from mirach_operator.kinds import CHILDREN, INDEX, POD, POLICY, Manifest
from mirach_operator.planning import drift
from mirach_operator.planning.plan import Plan, Write, plan
from mirach_operator.planning.report import Event, events, refused
from mirach_operator.planning.view import Problem, View, annotation, is_ending, label, name_of
from mirach_operator.running.api import Api, Refused
from mirach_operator.running.mirror import Key, Mirror
from mirach_operator.running.surveyor import Survey
from mirach_protocol.errors import InvalidInput

_OUTDATED_S, _REFUSED_S, _DISPUTED_S = 0.1, 10.0, 5.0


@dataclass
class _Attempt:
    """A write that need not be repeated yet: it was refused, or an admission webhook altered it."""

    mark: str
    problem: Problem | None = None
    at_s: float = field(default_factory=time.monotonic)

    def settles(self, write: Write) -> bool:
        return self.mark == _mark(write) and not (self.problem and time.monotonic() > self.at_s + _REFUSED_S)


class Reconciler:
    def __init__(self, api: Api, mirror: Mirror, surveys: dict[Key, Survey], images: Images) -> None:
        self._api, self._mirror, self._surveys, self._images = api, mirror, surveys, images
        self._attempts: dict[Key, dict[tuple[str, str], _Attempt]] = {}
        self._said: dict[Key, tuple[IndexStatus, float]] = {}  # the last status written here, and when

    async def step(self, key: Key) -> float | None:
        resource = self._mirror.index(key)
        if resource is None or is_ending(resource):
            self._attempts.pop(key, None)
            self._said.pop(key, None)
            return None
        if key not in self._surveys and "status" in resource:
            return None  # after a restart, a status without the first survey would only be taken back
        try:
            await self._carry_out(key, resource, self._plan(key, resource))
        except Refused as error:
            if error.code not in (404, 409):
                raise
            return _OUTDATED_S
        return None

    def _plan(self, key: Key, resource: Manifest) -> Plan:
        now, survey = datetime.now(UTC), self._surveys.get(key, Survey({}, [], 0))
        try:
            index = Index.of(resource, self._images)
            children = {
                (kind.name, name_of(each)): each for kind in CHILDREN for each in self._mirror.of(kind, key)
            }
            refusals = [each.problem for each in self._attempts.get(key, {}).values() if each.problem]
            pods = self._mirror.of(POD, key)
            return plan(index, View(now, children, pods, survey.readings, survey.missing_secrets + refusals))
        except InvalidInput as error:
            return Plan(refused(status_of(resource), resource["metadata"]["generation"], str(error), now), [])

    async def _carry_out(self, key: Key, resource: Manifest, planned: Plan) -> None:
        old, before = status_of(resource), self._attempts.get(key, {})
        places = {(write.kind.name, write.name): write for write in planned.writes}
        attempts = self._attempts[key] = {place: before[place] for place in places.keys() & before.keys()}
        due = {
            at: write for at, write in places.items() if not (at in attempts and attempts[at].settles(write))
        }
        status = old if self._is_disputed(key, old, planned.status) else planned.status
        if status != old:
            self._mirror.note(INDEX, await self._api.replace_status(INDEX, resource, status))
            self._said[key] = status, time.monotonic()
        elif due:
            await self._require_latest(key, resource)
        try:
            for place, write in due.items():
                refused_kinds = {kind for (kind, _), each in attempts.items() if each.problem}
                if POLICY.name in refused_kinds and write.kind != POLICY:
                    break  # no pod starts unguarded
                attempts.pop(place, None)
                if attempt := await self._attempt(resource, write):
                    attempts[place] = attempt
        finally:
            for event in events(old, status):
                await self._api.announce(resource, event)

    def _is_disputed(self, key: Key, old: IndexStatus, new: IndexStatus) -> bool:
        """Two operators hear of a problem at different times, and must not keep correcting each other."""
        said, at_s = self._said.get(key, (old, 0))
        is_repeat = said != old and _reasons(said) == _reasons(new) and time.monotonic() < at_s + _DISPUTED_S
        return is_repeat and (old.observed_generation, old.sets) == (new.observed_generation, new.sets)

    async def _require_latest(self, key: Key, resource: Manifest) -> None:
        latest = await self._api.get(INDEX, *key)
        if latest is None:
            self._mirror.drop(INDEX, resource)
        elif latest["metadata"]["resourceVersion"] != resource["metadata"]["resourceVersion"]:
            self._mirror.note(INDEX, latest)
        else:
            return
        raise Refused(409, "the index has changed")

    async def _attempt(self, resource: Manifest, write: Write) -> _Attempt | None:
        subject = f"{write.kind.name} {write.name}"
        try:
            result = await self._write(write)
        except Refused as error:
            if error.code in (400, 403, 413, 422):
                return _Attempt(_mark(write), Problem("Refused", f"Kubernetes refuses {subject}", str(error)))
            if error.code in (404, 409) and not await self._look_again(resource, write):
                detail = "remove it, or give the index another name"
                return _Attempt(_mark(write), Problem("NameTaken", f"{subject} is not this index's", detail))
            raise
        if not (result and write.built):
            return None
        if write.found and _was_edited(write.built, write.found):
            event = Event("Normal", "Restored", f"{subject} was edited, and is restored.")
            await self._api.announce(resource, event)
        was_altered = drift.has_drifted(write.built, result)
        return _Attempt(_mark(write._replace(found=result))) if was_altered else None

    async def _write(self, write: Write) -> Manifest | None:
        kind, _, built, found = write
        if built is None:
            assert found
            await self._api.delete(kind, found)
            self._mirror.drop(kind, found)
            return None
        if found:
            result = await self._api.replace(kind, drift.replacement(built, found))
        else:
            result = await self._api.create(kind, built)
        self._mirror.note(kind, result)
        return result

    async def _look_again(self, resource: Manifest, write: Write) -> bool:
        """Corrects the mirror. False if the name belongs to somebody else."""
        found = await self._api.get(write.kind, resource["metadata"]["namespace"], write.name)
        if found is None:
            if write.found:
                self._mirror.drop(write.kind, write.found)
            return True
        is_labelled = label(found, MANAGED_BY) == OPERATOR and label(found, INSTANCE) == name_of(resource)
        owners = [each["uid"] for each in found["metadata"].get("ownerReferences", ())]
        if write.found or is_labelled:
            self._mirror.note(write.kind, found)
        elif resource["metadata"]["uid"] in owners:
            await self._write(write._replace(found=found))  # it has lost its labels, so no watch shows it
        else:
            return False
        return True


def _mark(write: Write) -> str:
    return digest([write.built, write.found and drift.essence(write.found)])


def _reasons(status: IndexStatus) -> tuple:
    return status.observed_generation, status.replicas, [each.reason for each in status.conditions]


def _was_edited(built: Manifest, found: Manifest) -> bool:
    return annotation(built, DIGEST) == annotation(found, DIGEST)
