"""Which version of each feature is live, which were before, and which each model depends on.

The shelves hold JSON: a config for each live feature, and lists of configs for each feature's earlier
versions (oldest first) and for each model. A pin holds its own copies, so no release can reach them.

A program that deploys features, such as the operator, may name a keeper for each, and so withdraw later
just what is still its own. A change by anyone else ends that.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec

from mirach_features.definition.config import Config, check_name, parse_config, to_config
from mirach_features.definition.feature import Definition, config_of
from mirach_features.definition.files import Fault
from mirach_features.limits import KEPT_VERSIONS
from mirach_features.plan.plan import Plan
from mirach_features.release.check import check
from mirach_features.release.samples import Samples
from mirach_features.stores.store import KEEPERS, LIVE, PAST, PINS, Edits, Store
from mirach_protocol.errors import InvalidInput, shown, unknown

Result = TypeVar("Result")
_FEATURES_A_COMMIT = 1000  # Redis answers no read while it applies one


class Deployment(msgspec.Struct):
    deployed: list[Config]
    unchanged: list[Config]
    faults: list[Fault]


class Registry:
    def __init__(self, store: Store) -> None:
        self._store = store

    def deploy(
        self,
        definitions: Iterable[Definition],
        samples: Samples | None = None,
        keepers: Mapping[str, str] | None = None,
    ) -> Deployment:
        """Each feature that passes its checks goes live. One that does not keeps its live version."""
        configs, faults = check(definitions, samples)
        changed: set[str] = set()
        for start in range(0, len(configs), _FEATURES_A_COMMIT):
            changed |= self._edit(self._deploying, configs[start : start + _FEATURES_A_COMMIT], keepers or {})
        deployed = [config for config in configs if config.name in changed]
        return Deployment(deployed, [config for config in configs if config.name not in changed], faults)

    def rollback(self, name: str, version: str | None = None) -> Config:
        """Back to the version before the live one, or to `version`. Returns what is now live."""
        return self._edit(self._rolling_back, name, version)

    def remove(self, name: str) -> None:
        """Refused while a model pins the feature. A rollback brings it back."""
        self._edit(self._removing, name)

    def withdraw(self, keepers: Mapping[str, str]) -> list[str]:
        """Removes the features that still have these keepers, unless pinned. Returns their names."""
        pairs, removed = list(keepers.items()), []
        for start in range(0, len(pairs), _FEATURES_A_COMMIT):
            removed += self._edit(self._withdrawing, dict(pairs[start : start + _FEATURES_A_COMMIT]))
        return removed

    def keepers(self) -> dict[str, str]:
        return {name: keeper.decode(errors="replace") for name, keeper in self._store.shelf(KEEPERS).items()}

    def pin(self, model: str, features: Iterable[str | Definition]) -> list[Config]:
        """Fixes a model's features, in order: a name stands for its live version. A pin cannot be changed."""
        check_name(model, "model")
        return self._edit(self._pinning, model, list(features))

    def unpin(self, model: str) -> None:
        self._edit(self._unpinning, model)

    def live(self, names: Sequence[str] | None = None) -> tuple[list[Config], list[Fault]]:
        """The live configs in order of name, and the faults of those that this release cannot load."""
        configs, faults = [], []
        for name, document in sorted(self._documents(names).items()):
            try:
                configs.append(parse_config(document))
            except InvalidInput as error:
                faults.append(Fault(name, str(error)))
        return configs, faults

    def past(self, name: str) -> list[str]:
        """The versions that a feature can roll back to, oldest first."""
        return [_version(document) for document in _listed(self._store.shelf(PAST, [name]).get(name))]

    def pinned(self, model: str) -> list[Config]:
        if (document := self._store.shelf(PINS, [model]).get(model)) is None:
            raise InvalidInput(unknown("model", model, self._store.shelf(PINS)))
        return [to_config(config) for config in _listed(document)]

    def pins(self) -> dict[str, dict[str, str]]:
        """The version of each feature, by model."""
        return {
            model: {head.name: head.version for head in msgspec.json.decode(document, type=list[_Head])}
            for model, document in sorted(self._store.shelf(PINS).items())
        }

    def _edit(self, prepare: Callable[..., tuple[Edits, Result]], *arguments: object) -> Result:
        """Prepares again whenever another writer got in first."""
        while True:
            revision = self._store.revision()
            edits, result = prepare(*arguments)
            if not any(edits.values()) or self._store.commit(revision, edits):
                return result

    def _documents(self, names: Sequence[str] | None) -> dict[str, bytes]:
        documents = self._store.shelf(LIVE, names)
        for name in names or ():
            if name not in documents:
                raise InvalidInput(unknown("feature", name, self._store.shelf(LIVE)))
        return documents

    def _deploying(self, configs: list[Config], keepers: Mapping[str, str]) -> tuple[Edits, set[str]]:
        names = [config.name for config in configs]
        live, past = self._store.shelf(LIVE, names), self._store.shelf(PAST, names)
        documents = {config.name: config.to_json() for config in configs}
        changed = {
            config.name for config in configs if _version(live.get(config.name, b"")) != config.version
        }
        retired = {name: _with(_listed(past.get(name)), live[name]) for name in changed & live.keys()}
        written = {name: document for name, document in documents.items() if document != live.get(name)}
        held, given = self._store.shelf(KEEPERS, names), {name: keepers.get(name) for name in names}
        kept = {name: keeper.encode() if keeper else None for name, keeper in given.items()}
        kept = {name: keeper for name, keeper in kept.items() if keeper != held.get(name)}
        return {LIVE: written, PAST: retired, KEEPERS: kept}, changed

    def _rolling_back(self, name: str, version: str | None) -> tuple[Edits, Config]:
        past = _listed(self._store.shelf(PAST, [name]).get(name))
        if not past:
            self._documents([name])
            raise InvalidInput(f"{name} has no earlier version; remove it instead")
        versions = [_version(document) for document in past]
        if version is not None and version not in versions:
            raise InvalidInput(
                f"{name} has no earlier version {shown(version)}; it has {', '.join(versions)}"
            )
        at = max(at for at, each in enumerate(versions) if version in (None, each))
        edits: Edits = {LIVE: {name: past[at]}, PAST: {name: _with(past[:at])}, KEEPERS: {name: None}}
        return edits, parse_config(past[at])

    def _removing(self, name: str) -> tuple[Edits, None]:
        documents = self._documents([name])
        if models := [model for model, versions in self.pins().items() if name in versions]:
            raise InvalidInput(f"{name} is pinned by {', '.join(models)}; unpin first")
        return self._removal(documents), None

    def _withdrawing(self, keepers: Mapping[str, str]) -> tuple[Edits, list[str]]:
        held, pinned = self._store.shelf(KEEPERS, list(keepers)), set().union(*self.pins().values())
        names = [name for name in held if held[name] == keepers[name].encode() and name not in pinned]
        return {**self._removal(self._store.shelf(LIVE, names)), KEEPERS: dict.fromkeys(names)}, names

    def _removal(self, documents: Mapping[str, bytes]) -> Edits:
        gone, past = dict.fromkeys(documents), self._store.shelf(PAST, list(documents))
        retired = {name: _with(_listed(past.get(name)), document) for name, document in documents.items()}
        return {LIVE: gone, PAST: retired, KEEPERS: gone}

    def _pinning(self, model: str, features: list[str | Definition]) -> tuple[Edits, list[Config]]:
        live = self._documents([each for each in features if isinstance(each, str)])
        configs = [
            parse_config(live[each]) if isinstance(each, str) else config_of(each) for each in features
        ]
        versions = list(Plan.of(configs).versions.items())
        if (held := self.pins().get(model)) is None:
            return {PINS: {model: msgspec.json.encode(configs)}}, configs
        if list(held.items()) != versions:
            raise InvalidInput(
                f"{model} already pins other features or versions; use a new name, or unpin it"
            )
        return {}, configs

    def _unpinning(self, model: str) -> tuple[Edits, None]:
        self.pinned(model)
        return {PINS: {model: None}}, None


class _Head(msgspec.Struct):
    """The part of a config that every format has."""

    name: str
    version: str


def _version(document: bytes) -> str:
    with suppress(msgspec.MsgspecError, UnicodeError):
        return msgspec.json.decode(document, type=_Head).version
    return ""


def _listed(document: bytes | None) -> list[bytes]:
    return [bytes(each) for each in msgspec.json.decode(document or b"[]", type=list[msgspec.Raw])]


def _with(past: list[bytes], *more: bytes) -> bytes:
    """A damaged document is no version to return to."""
    return b"[%b]" % b",".join([*past, *filter(_version, more)][-KEPT_VERSIONS:])
