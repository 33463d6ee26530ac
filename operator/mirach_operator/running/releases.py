"""Puts configs live in one Redis. This blocks, and loads the feature compiler."""

from collections.abc import Iterator

from mirach_features import Registry, StoreError, parse_config
from mirach_features.stores.redis import RedisStore
from mirach_operator.kinds import Manifest
from mirach_operator.planning.features import Outcome, feature_name, owners
from mirach_operator.planning.view import Problem
from mirach_protocol.errors import InvalidInput

_PREFIX, _NAMESPACES = "mirach:", "operator:namespaces"


def release(url: str, features: list[Manifest], rivals: list[Manifest]) -> list[Outcome]:
    """`features` are of one index, and `rivals` of the others that name this database."""
    namespace = _namespace(features[0])
    try:
        with RedisStore(url, _PREFIX) as store:
            if namespace in (admitted := _admitted(store, namespace)):
                rivals = [each for each in rivals if _namespace(each) in admitted]
                return list(_release(Registry(store), features, owners(features + rivals)))
        detail = f"to share it, send it APPEND {_PREFIX}{_NAMESPACES} ,{namespace}"
        problem = Problem("RedisTaken", "This Redis database belongs to another namespace", detail)
    except StoreError as error:
        problem = Problem("RedisUnreachable", "Redis is unreachable", str(error))
    except (InvalidInput, TypeError):  # the client's own words could quote the password
        problem = Problem("InvalidRedis", "The index's Redis URL or certificate authority cannot be used")
    return [Outcome(problem)] * len(features)


def _admitted(store: RedisStore, namespace: str) -> list[str]:
    """The first namespace to come has the database. The operator may reach one that a tenant cannot."""
    kept = b""

    def claim(stored: list[bytes | None]) -> list[bytes]:
        nonlocal kept
        kept = stored[0] or namespace.encode()
        return [kept]

    store.update([_NAMESPACES], claim)
    return kept.decode(errors="replace").replace(",", " ").split()


def _release(registry: Registry, features: list[Manifest], owner: dict[str, Manifest]) -> Iterator[Outcome]:
    """Each config is checked and released alone. One that fails leaves its live version as it is."""
    live, pins = {config.name: config for config in registry.live()[0]}, registry.pins()
    for feature in features:
        name, problem = feature_name(feature), None
        if owner[name] is not feature:
            place = "{namespace}/{name}".format(**owner[name]["metadata"])
            yield Outcome(
                Problem("NameTaken", f"Feature {place} already releases {name} to this Redis"), None, ()
            )
            continue
        try:
            config = parse_config(feature["spec"]["config"])
            if config != live.get(name) and (faults := registry.deploy([config]).faults):
                raise InvalidInput(faults[0].reason)
            live[name] = config
        except InvalidInput as error:
            problem = Problem("InvalidConfig", "The config was not released", str(error))
        pinned_by = tuple(model for model, versions in pins.items() if name in versions)
        yield Outcome(problem, live[name].version if name in live else None, pinned_by)


def _namespace(feature: Manifest) -> str:
    return feature["metadata"]["namespace"]
