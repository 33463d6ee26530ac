"""Keeps a plan in step with the registry, at the cost of what changed."""

from collections.abc import Callable, Sequence

from mirach_features.definition.config import Config, to_config
from mirach_features.plan.graph import Graph
from mirach_features.plan.plan import Plan
from mirach_features.stores.store import LIVE, Revision, Store
from mirach_protocol.errors import InvalidInput

NOT_DEPLOYED = "not deployed"
_SPARE_NODES = 4096


class Follower:
    """Follows the features in `names`, or all. One that cannot load keeps the version that it had."""

    def __init__(
        self, store: Store, names: Sequence[str] | None, on_fault: Callable[[str, str], None]
    ) -> None:
        self.revision = Revision()
        self.faults: dict[str, str] = {}
        self._store, self._on_fault = store, on_fault
        self._names = None if names is None else dict.fromkeys(names)
        self._graph = Graph()
        self._configs: dict[str, Config] = {}
        self._roots: dict[str, int] = {}
        self.plan = self._linked()

    def refresh(self) -> None:
        revision = self._store.revision()
        if (
            revision == self.revision or not revision.epoch
        ):  # a registry that lost its data takes nothing away
            return
        if revision.epoch == self.revision.epoch and revision.number > self.revision.number:
            names = self._store.changed_since(self.revision)
            names = [name for name in names if self._names is None or name in self._names]
            documents = self._store.shelf(LIVE, names)
        else:
            documents = self._store.shelf(LIVE, None if self._names is None else list(self._names))
            names = list({**self._configs, **self.faults, **documents})
        for name in names:
            self._load(name, documents.get(name))
        if names:
            self.plan = self._linked()
            if len(self._graph.terms) > 2 * len(self.plan.linked.order) + _SPARE_NODES:
                self.rebuild()
        self.revision = revision

    def rebuild(self) -> None:
        """A new graph, with only the nodes of the current configs."""
        self._graph = Graph()
        self._roots = {name: self._graph.add(config) for name, config in self._configs.items()}

    def _load(self, name: str, document: bytes | None) -> None:
        self.faults.pop(name, None)
        if document is None:
            self._configs.pop(name, None)
            self._roots.pop(name, None)
            return
        try:
            config = to_config(document)
            self._roots[name], self._configs[name] = self._graph.add(config), config
        except InvalidInput as error:
            self.faults[name] = f"cannot be loaded: {error}"
            self._on_fault(name, self.faults[name])

    def _linked(self) -> Plan:
        names = sorted(self._roots) if self._names is None else self._names
        roots = {name: self._roots[name] for name in names if name in self._roots}
        absent = [name for name in self._names or self.faults if name not in roots]
        return Plan(self._graph, roots, {name: self.faults.get(name, NOT_DEPLOYED) for name in absent})
