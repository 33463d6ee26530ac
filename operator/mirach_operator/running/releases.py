"""Puts configs live in one Redis, and takes them out. This blocks, and loads the feature compiler."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from mirach_features import Config, Registry, StoreError, parse_config
from mirach_features.stores.redis import RedisStore
from mirach_operator.kinds import Manifest
from mirach_operator.planning.features import Outcome, feature_name, keeper, owners
from mirach_operator.planning.view import Problem
from mirach_protocol.errors import InvalidInput

Result = TypeVar("Result")
_PREFIX, _NAMESPACES = "mirach:", "operator:namespaces"


def release(url: str, home: str, features: list[Manifest], rivals: list[Manifest]) -> list[Outcome]:
    """`features` are of one index, and `rivals` of the others that name this database."""
    namespace = _namespace(features[0])

    def work(store: RedisStore) -> list[Outcome] | Problem:
        if namespace in (admitted := _admitted(store, namespace)):
            owner = owners(features + [each for each in rivals if _namespace(each) in admitted])
            return _release(Registry(store), home, features, owner)
        detail = f"to share it, send it APPEND {_PREFIX}{_NAMESPACES} ,{namespace}"
        return Problem("RedisTaken", "This Redis database belongs to another namespace", detail)

    outcomes = _in_redis(url, work)
    return [Outcome(outcomes)] * len(features) if isinstance(outcomes, Problem) else outcomes


def keepers(url: str) -> dict[str, str] | Problem:
    """It only reads, so an index without Features claims no database."""
    return _in_redis(url, lambda store: Registry(store).keepers())


def withdraw(
    url: str, namespace: str, abandoned: Mapping[str, str], features: list[Manifest]
) -> dict[str, list[str]] | Problem:
    """By name, the models whose pins keep it live: none if it is removed. An heir's feature is left out."""

    def work(store: RedisStore) -> dict[str, list[str]]:
        registry, admitted = Registry(store), _admitted(store, namespace)
        inherited = {feature_name(each) for each in features if _namespace(each) in admitted}
        unwanted = {name: each for name, each in abandoned.items() if name not in inherited}
        removed, pins = set(registry.withdraw(unwanted)), registry.pins()
        pinned = {
            name: [model for model in pins if name in pins[model]] for name in unwanted.keys() - removed
        }
        return {name: [] for name in removed} | {name: models for name, models in pinned.items() if models}

    return _in_redis(url, work)


def _in_redis(url: str, work: Callable[[RedisStore], Result]) -> Result | Problem:
    try:
        with RedisStore(url, _PREFIX) as store:
            return work(store)
    except StoreError as error:
        return Problem("RedisUnreachable", "Redis is unreachable", str(error))
    except (InvalidInput, TypeError):  # the client's own words could quote the password
        return Problem("InvalidRedis", "The index's Redis URL or certificate authority cannot be used")


def _admitted(store: RedisStore, namespace: str) -> list[str]:
    """The first namespace to come has the database. The operator may reach one that a tenant cannot."""
    kept = b""

    def claim(stored: list[bytes | None]) -> list[bytes]:
        nonlocal kept
        kept = stored[0] or namespace.encode()
        return [kept]

    store.update([_NAMESPACES], claim)
    return kept.decode(errors="replace").replace(",", " ").split()


def _release(
    registry: Registry, home: str, features: list[Manifest], owner: dict[str, Manifest]
) -> list[Outcome]:
    """Each config is checked alone. One that fails leaves its live version as it is."""
    own = {feature_name(each): each for each in features if owner[feature_name(each)] is each}
    live, held = {config.name: config for config in registry.live()[0]}, registry.keepers()
    given, faults = {name: keeper(home, feature) for name, feature in own.items()}, {}
    configs: list[Config] = []
    for name, feature in own.items():
        try:
            configs.append(parse_config(feature["spec"]["config"]))
        except InvalidInput as error:
            faults[name] = str(error)
    if due := [
        each for each in configs if (each, given[each.name]) != (live.get(each.name), held.get(each.name))
    ]:
        done = registry.deploy(due, keepers=given)
        live |= {config.name: config for config in done.deployed + done.unchanged}
        faults |= {fault.name: fault.reason for fault in done.faults}
    pins = registry.pins()

    def outcome(feature: Manifest) -> Outcome:
        if owner[name := feature_name(feature)] is not feature:
            place = "{namespace}/{name}".format(**owner[name]["metadata"])
            return Outcome(
                Problem("NameTaken", f"Feature {place} already releases {name} to this Redis"), None, ()
            )
        problem = (
            Problem("InvalidConfig", "The config was not released", faults[name]) if name in faults else None
        )
        pinned_by = tuple(model for model, versions in pins.items() if name in versions)
        return Outcome(problem, live[name].version if name in live else None, pinned_by)

    return list(map(outcome, features))


def _namespace(feature: Manifest) -> str:
    return feature["metadata"]["namespace"]
