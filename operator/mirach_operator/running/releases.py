"""Puts configs live in one Redis. This blocks, and loads the feature compiler."""

from collections.abc import Mapping

from mirach_features import Registry, StoreError, parse_config
from mirach_features.stores.redis import RedisStore
from mirach_operator.kinds import Manifest
from mirach_operator.planning.features import Outcome
from mirach_operator.planning.view import Problem
from mirach_protocol.errors import InvalidInput


def release(url: str, configs: Mapping[str, Manifest]) -> dict[str, Outcome]:
    """Each config is checked and released alone. One that fails leaves its live version as it is."""
    try:
        with RedisStore(url) as store:
            return _release(Registry(store), configs)
    except StoreError as error:
        problem = Problem("RedisUnreachable", "Redis is unreachable", str(error))
    except (InvalidInput, TypeError):  # the client's own words could quote the password
        problem = Problem("InvalidRedis", "The index's Redis URL cannot be used")
    return dict.fromkeys(configs, Outcome(problem))


def _release(registry: Registry, configs: Mapping[str, Manifest]) -> dict[str, Outcome]:
    live, pins = {config.name: config for config in registry.live()[0]}, registry.pins()
    outcomes = {}
    for name, given in configs.items():
        problem = None
        try:
            config = parse_config(given)
            if config != live.get(name) and (faults := registry.deploy([config]).faults):
                raise InvalidInput(faults[0].reason)
            live[name] = config
        except InvalidInput as error:
            problem = Problem("InvalidConfig", "The config was not released", str(error))
        pinned_by = tuple(model for model, versions in pins.items() if name in versions)
        outcomes[name] = Outcome(problem, live[name].version if name in live else None, pinned_by)
    return outcomes
