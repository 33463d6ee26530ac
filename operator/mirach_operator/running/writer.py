"""Makes the writes of one index's plan, and remembers those that need not be tried again yet."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from mirach_operator.children.names import INSTANCE, MANAGED_BY, OPERATOR
from mirach_operator.index import digest
from mirach_operator.kinds import CONFIG_MAP, POLICY, SERVICE, Manifest
from mirach_operator.planning import drift
from mirach_operator.planning.plan import Place, Write
from mirach_operator.planning.report import Event
from mirach_operator.planning.view import Problem, label, name_of
from mirach_operator.running.api import Api, Refused
from mirach_operator.running.mirror import Mirror

_REFUSED_S = 10.0


@dataclass
class _Attempt:
    """A write that need not be repeated yet: it was refused, or an admission webhook altered it."""

    mark: str
    problem: Problem | None = None
    at_s: float = field(default_factory=time.monotonic)

    def settles(self, write: Write) -> bool:
        return self.mark == _mark(write) and not (self.problem and time.monotonic() > self.at_s + _REFUSED_S)


class Writer:
    def __init__(self, api: Api, mirror: Mirror) -> None:
        self._api, self._mirror = api, mirror
        self._attempts: dict[Place, _Attempt] = {}

    def problems(self) -> list[Problem]:
        return [each.problem for each in self._attempts.values() if each.problem]

    def due(self, writes: list[Write]) -> list[Write]:
        """Takes all of a plan's, and forgets attempts at any other."""
        attempts = self._attempts = {
            each.place: self._attempts[each.place] for each in writes if each.place in self._attempts
        }
        return [
            each for each in writes if not (each.place in attempts and attempts[each.place].settles(each))
        ]

    async def write_all(self, resource: Manifest, writes: Iterable[Write]) -> None:
        for write in writes:
            if not self._must_wait(write):
                self._attempts.pop(write.place, None)
                if attempt := await self._attempt(resource, write):
                    self._attempts[write.place] = attempt

    def _must_wait(self, write: Write) -> bool:
        """No new kind of pod starts unguarded, or with somebody else's Service or file."""
        refused = {kind for (kind, _), each in self._attempts.items() if each.problem}
        return write.changes_pods and bool(refused & {POLICY.name, SERVICE.name, CONFIG_MAP.name})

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
        if write.found and drift.is_as_built(write.built, write.found):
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
