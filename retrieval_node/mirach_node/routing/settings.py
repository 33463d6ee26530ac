"""A routes file."""

import math
from pathlib import Path
from typing import Any

import msgspec

from mirach_protocol.errors import InvalidInput, shown
from mirach_protocol.shapes import to_shape
from mirach_protocol.wire.channels import join_address, split_address
from mirach_protocol.yaml_files import read_yaml

MAX_ROUTES = 16
Shards = tuple[tuple[str, ...], ...]  # each shard's replicas, by name


class RouteSettings(msgspec.Struct, frozen=True):
    name: str
    shards: Shards
    model: Path | None = None
    share: float = 100


class _Route(msgspec.Struct, forbid_unknown_fields=True):
    name: str | int
    shards: list[list[str] | str]
    model: str | None = None
    share: float | None = None


class _File(msgspec.Struct, forbid_unknown_fields=True):
    routes: list[_Route]


def read_routes(path: Path) -> list[RouteSettings]:
    return read_yaml(path, "list of routes", lambda document: _routes(document, path.parent))


def to_shards(given: list[list[str] | str]) -> Shards:
    """A shard is a list of names, or text with commas between them."""
    names = [shard.split(",") if isinstance(shard, str) else shard for shard in given]
    if not (names and all(names)):
        raise InvalidInput("shards: expected one or more, each with one or more replicas")
    return tuple(tuple(join_address(*split_address(name)) for name in shard) for shard in names)


def _routes(document: Any, folder: Path) -> list[RouteSettings]:
    given, routes = to_shape(document, _File).routes, dict[str, RouteSettings]()
    if len(given) > MAX_ROUTES:
        raise InvalidInput(f"{len(given):,} routes; the limit is {MAX_ROUTES}")
    for route in given:
        name, share = str(route.name), 100 if route.share is None else route.share
        try:
            if name in routes or not (name and name.isprintable()):
                raise InvalidInput("each route needs a printable name of its own")
            if route.share is None and len(given) > 1:  # a lost field must not give a canary most users
                raise InvalidInput("share is required, as there are several routes")
            if not 0 <= share < math.inf:
                raise InvalidInput(f"share: expected 0 or more, got {share}")
            model = folder / route.model if route.model else None
            routes[name] = RouteSettings(name, to_shards(route.shards), model, share)
        except InvalidInput as error:
            raise InvalidInput(f"route {shown(name)}: {error}") from None
    return list(routes.values())
