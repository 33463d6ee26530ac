"""The latest copy of each watched object, from watches, from listings and from the operator's own writes."""

from collections import defaultdict
from collections.abc import Callable

from mirach_operator.children.names import INSTANCE, MANAGED_BY, OPERATOR
from mirach_operator.kinds import FEATURE, INDEX, Kind, Manifest
from mirach_operator.planning.view import label, name_of

Key = tuple[str, str]  # an index's namespace and name
Listener = Callable[[Kind, Key, Manifest | None, Manifest | None], None]


def label_selector(kind: Kind) -> str:
    return "" if kind in (INDEX, FEATURE) else f"{MANAGED_BY}={OPERATOR}"


class Mirror:
    """`listener` is given each change: the kind, the index that it belongs to, and the old and new object."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._objects: dict[Kind, dict[tuple[str, str], Manifest]] = defaultdict(dict)
        self._by_index: dict[tuple[Kind, Key], dict[str, Manifest]] = {}
        self._deleted: dict[str, int] = {}  # a late answer must not bring these back: versions by uid

    def of(self, kind: Kind, key: Key) -> list[Manifest]:
        return list(self._by_index.get((kind, key), {}).values())

    def keys(self, kind: Kind) -> set[Key]:
        return {key for each, key in self._by_index if each == kind}

    def index(self, key: Key) -> Manifest | None:
        return self._objects[INDEX].get(key)

    def note(self, kind: Kind, new: Manifest) -> None:
        old = self._objects[kind].get(_place(new))
        if _version(new) > max(_version(old) if old else 0, self._deleted.get(new["metadata"]["uid"], 0)):
            self._change(kind, old, new)

    def drop(self, kind: Kind, gone: Manifest) -> None:
        """For one that was deleted, or has lost the label that is watched."""
        uid, old = gone["metadata"]["uid"], self._objects[kind].get(_place(gone))
        self._deleted[uid] = max(_version(gone), self._deleted.get(uid, 0))
        if old and _version(old) <= _version(gone):
            self._change(kind, old, None)

    def correct(self, kind: Kind, namespace: str | None, listing: Manifest) -> None:
        """A watch that had to start again says nothing of what went meanwhile."""
        listed, version = {_place(item): item for item in listing["items"]}, _version(listing)
        for place, old in list(self._objects[kind].items()):
            if place not in listed and namespace in (None, place[0]) and _version(old) <= version:
                self.drop(kind, old)
        for item in listed.values():
            self.note(kind, item)

    def forget_deletions(self) -> None:
        self._deleted.clear()

    def _change(self, kind: Kind, old: Manifest | None, new: Manifest | None) -> None:
        if old:
            del self._objects[kind][_place(old)]
            siblings = self._by_index[kind, _key(kind, old)]
            del siblings[name_of(old)]
            if not siblings:
                del self._by_index[kind, _key(kind, old)]
        if new:
            self._objects[kind][_place(new)] = new
            self._by_index.setdefault((kind, _key(kind, new)), {})[name_of(new)] = new
        for key in {_key(kind, each) for each in (old, new) if each}:
            self._listener(kind, key, old, new)


def _place(manifest: Manifest) -> tuple[str, str]:
    return manifest["metadata"]["namespace"], name_of(manifest)


def _version(manifest: Manifest) -> int:
    return int(manifest["metadata"]["resourceVersion"])


def _key(kind: Kind, manifest: Manifest) -> Key:
    namespace, name = _place(manifest)
    if kind == INDEX:
        return namespace, name
    return namespace, manifest["spec"]["index"] if kind == FEATURE else label(manifest, INSTANCE) or ""
