"""Logs into a store, so that it starts with the past in place."""

from typing import NamedTuple

from mirach_features.definition.config import fields_of
from mirach_features.offline import columns, logs
from mirach_features.offline.logs import Naming
from mirach_features.offline.tables import Source, Table
from mirach_features.release.registry import Registry
from mirach_features.stores.store import EVENTS, PROFILE, Store, now_us
from mirach_protocol.errors import shown


class Loaded(NamedTuple):
    name: str
    users: int
    faults: list[str]


def load(store: Store, events: Source | None, profiles: Source | None, naming: Naming) -> list[Loaded]:
    """The live features' fields find their columns as in a backfill, so that both give the same values."""
    live, prepared = sorted(fields_of(Registry(store).live()[0])), []
    for source, prefix, given in (("event", EVENTS, events), ("profile", PROFILE, profiles)):
        if given is None:
            continue
        table = Table(given, f"{source}s")
        others = {
            None,
            *map(table.find, (naming.user, naming.time, naming.id if source == "event" else "clear")),
        }
        read = [
            (kind, name) for each, kind, name in live if each == source and table.find(name) not in others
        ]
        names = {name for _, name in read}
        if source == "event":
            log = logs.event_log(table, naming, names)
        else:
            log = logs.profile_log(table, naming, names, now_us())
        numbers = [table.require(name) for kind, name in read if kind == "number"]
        prepared.append(
            (table, prefix, log, [text for name in numbers for text in columns.first_text(table, name)])
        )

    loaded = []
    for table, prefix, log, faults in prepared:  # only now, so that a log that cannot be read changes nothing
        refused = store.add(prefix, log, {}, is_undated=table.find(naming.time) is None)
        faults += [f"{table.name}: user {shown(user)}: {reason}" for user, reason in refused.items()]
        loaded.append(Loaded(table.name, len(log.users) - len(refused), faults))
    return loaded
