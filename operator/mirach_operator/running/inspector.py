"""Looks at the Secrets and claims that an index names. A watch would need the right to list them all."""

import time
from contextlib import suppress
from typing import NamedTuple

from mirach_operator import references
from mirach_operator.index import Index, digest
from mirach_operator.kinds import CLAIM
from mirach_operator.planning.view import Problem
from mirach_operator.running.api import Api, Refused

_HEALTHY_S, _TROUBLED_S = 30.0, 1.0
_SHARED = {"ReadWriteMany", "ReadOnlyMany"}


class Findings(NamedTuple):
    missing_secrets: dict[str, Problem]
    fingerprints: dict[str, str]  # by use
    unshared_claims: set[str]


class Inspector:
    """Of one index."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._latest, self._generation, self._due_s = Findings({}, {}, set()), 0, 0.0

    async def findings(self, index: Index) -> Findings:
        """Only a new look may change the status's fingerprints, or two operators would undo each other's."""
        is_known = (self._generation, self._latest.fingerprints) == (index.generation, index.status.secrets)
        if not is_known or time.monotonic() >= self._due_s:
            self._latest = Findings(*await self._secrets(index), await self._unshared_claims(index))
            self._generation = index.generation
            self._due_s = time.monotonic() + (_TROUBLED_S if self._latest.missing_secrets else _HEALTHY_S)
        return self._latest

    async def _secrets(self, index: Index) -> tuple[dict[str, Problem], dict[str, str]]:
        """A Secret that cannot be read keeps its last fingerprint, and so its pods."""
        missing: dict[str, Problem] = {}
        marks: dict[str, list[str | None]] = {}
        for use, name, keys in references.secrets(index.spec):
            mark = None
            with suppress(Refused):  # pods mount them by their own right, so the index need not wait for ours
                if isinstance(found := await self._api.secret(index.namespace, name, *keys), Problem):
                    missing[name] = found
                else:
                    mark = digest(found)  # its uid keeps those who see this from trying passwords against it
            if use != "tls":  # processes read a renewed certificate by themselves
                marks.setdefault(use, []).append(mark)
        known = {
            use: digest(each) if all(each) else index.status.secrets.get(use) for use, each in marks.items()
        }
        return missing, {use: fingerprint for use, fingerprint in known.items() if fingerprint}

    async def _unshared_claims(self, index: Index) -> set[str]:
        names = set()
        for name in references.claims(index.spec):
            with suppress(Refused):
                claim = await self._api.get(CLAIM, index.namespace, name)
                if claim and not _SHARED & set(claim["spec"]["accessModes"]):
                    names.add(name)
        return names
