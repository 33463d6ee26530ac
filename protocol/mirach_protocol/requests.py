"""A search request: what can be checked without the index, and how paths inherit from it."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import numpy as np

from mirach_protocol import limits
from mirach_protocol.errors import InvalidInput, InvalidRequest, shown
from mirach_protocol.replies import WithoutHistory
from mirach_protocol.scalars import to_choice, to_floor, to_id, to_time_us
from mirach_protocol.schedules import to_zone_name
from mirach_protocol.shapes import MISFITS, plain, to_shape
from mirach_protocol.users import User, check_feature_sizes, parse_user
from mirach_protocol.vectors import expert_matrix, vector_bytes

RANKINGS = ("ecpm", "relevance")
NO_IDS = np.empty(0, np.int64)


class Experts(msgspec.Struct):
    """float32: `values` and `keys` are [experts, dim], and `biases` is [experts]."""

    values: np.ndarray
    keys: np.ndarray
    biases: np.ndarray
    model: str | None = None  # that made them; only its ads may be scored
    without_history: WithoutHistory | None = None


class Exclusions(msgspec.Struct):
    """int64 ids."""

    ads: np.ndarray = NO_IDS
    campaigns: np.ndarray = NO_IDS
    advertisers: np.ndarray = NO_IDS


class Path(msgspec.Struct):
    """One question with one ranked answer. Paths hold the same object wherever they inherit it."""

    k: int
    experts: Experts  # unset while there is a `user` that no towers have run on
    attributes: Mapping[str, Any]
    withheld: tuple[str, ...]
    ignore_undeclared: bool
    now_us: int | None
    time_zone: str | None
    filters: tuple[str, ...]
    exclusions: tuple[Exclusions, ...]
    floor: float
    max_per_advertiser: int | None
    rank_by: str
    funnel: bool
    details: bool
    user: User | None = None


class Request(msgspec.Struct):
    """A request without `paths` has one path, and no names."""

    paths: list[Path]
    names: list[str]
    allow_partial: bool  # a router may answer without a shard that is down


class _Experts(msgspec.Struct, forbid_unknown_fields=True):
    values: Any
    keys: Any = None
    biases: Any = None
    model: str | None = None


class _User(msgspec.Struct, forbid_unknown_fields=True):
    id: Any = None
    features: dict[str, Any] | None = None


class _Exclude(msgspec.Struct, forbid_unknown_fields=True):
    ads: Any = None
    campaigns: Any = None
    advertisers: Any = None


class _Path(msgspec.Struct, forbid_unknown_fields=True):
    k: int | None = None
    experts: _Experts | None = None
    user: _User | None = None
    attributes: dict[str, Any] | None = None
    withheld: tuple[str, ...] | None = None
    ignore_undeclared: bool | None = None
    now: Any = None
    time_zone: str | None = None
    filter: str | None = None
    exclude: _Exclude | None = None
    floor: float | None = None
    max_per_advertiser: int | None = None
    rank_by: str | None = None
    funnel: bool | None = None
    details: bool | None = None


class _Request(_Path):
    paths: dict[str, _Path] | None = None
    allow_partial: bool | None = None


_UNSET: Any = None
_DEFAULTS = Path(_UNSET, _UNSET, {}, (), False, None, None, (), (), 0.0, None, "ecpm", False, False)


def parse_request(data: object) -> Request:
    """Attributes and filters are left for the index, which knows their types."""
    try:
        given = to_shape(data, _Request)
        _check_sizes(given)
        base = _overridden(_DEFAULTS, given)
        if not given.paths:
            return Request([_complete(base)], [], given.allow_partial is True)
    except InvalidInput as error:
        raise InvalidRequest(str(error)) from None
    paths = []
    for name, overrides in given.paths.items():
        try:
            paths.append(_complete(_overridden(base, overrides)))
        except InvalidInput as error:
            raise InvalidRequest(f"{path_place(name)}{error}") from None
    return Request(paths, list(given.paths), given.allow_partial is True)


def parse_ad_id(given: object) -> int:
    try:
        return to_id("" if given is None else plain(given), "ad_id")
    except InvalidInput as error:
        raise InvalidRequest(str(error)) from None


def without_history(causes: Iterable[WithoutHistory | None]) -> WithoutHistory | None:
    """For the reply to all of a request's paths."""
    return min(filter(None, causes), default=None)


def path_place(name: str) -> str:
    return f"paths[{shown(name)}]: "


def _check_sizes(request: _Request) -> None:
    """One request's limits cover all of its paths. A single map of attributes is counted by the index."""
    parts: list[_Path] = [request]
    if request.paths:
        _within(len(request.paths), limits.MAX_PATHS, "paths")
        parts += request.paths.values()
        held = (values for part in parts for values in (part.attributes or {}).values())
        _within(sum(map(_count, held)), limits.MAX_VALUES, "attribute values")
    if (request.user or request.paths) and (
        features := [part.user.features for part in parts if part.user and part.user.features]
    ):
        check_feature_sizes(features)
    if lists := [ids for part in parts if part.exclude for ids in msgspec.structs.astuple(part.exclude)]:
        _within(sum(map(_count, lists)), limits.MAX_EXCLUDED_IDS, "excluded ids")


def _count(values: object) -> int:
    if isinstance(values, np.ndarray):
        return values.size
    return len(values) if isinstance(values, list | tuple | set | frozenset) else int(values is not None)


def _within(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InvalidInput(f"{count:,} {what}; the limit is {limit:,}")


def _overridden(base: Path, given: _Path) -> Path:
    path = base.__copy__()  # type: ignore[attr-defined]
    if given.user is not None:
        if given.experts is not None:
            raise InvalidInput("give experts or user, not both")
        path.user, path.experts = parse_user(given.user.id, given.user.features), _UNSET
    if given.k is not None:
        if not 1 <= given.k <= limits.MAX_K:
            raise InvalidInput(f"k: expected 1 to {limits.MAX_K:,}, got {shown(given.k)}")
        path.k = given.k
    if given.experts is not None:
        path.user, path.experts = None, _experts(given.experts)
    if given.attributes and base.attributes:
        replaced = {name: values for name, values in given.attributes.items() if values is not None}
        path.attributes = {**base.attributes, **replaced}
    elif given.attributes:
        path.attributes = given.attributes
    if given.now is not None:
        path.now_us = to_time_us(given.now, "now")
    if given.time_zone is not None:
        path.time_zone = to_zone_name(given.time_zone, "time_zone")
    if given.filter and not given.filter.isspace():
        path.filters = (*base.filters, given.filter)
    if given.exclude is not None:
        lists = (_ids(getattr(given.exclude, kind), f"exclude.{kind}") for kind in _Exclude.__struct_fields__)
        path.exclusions = (*base.exclusions, Exclusions(*lists))
    if given.floor is not None:
        path.floor = max(base.floor, to_floor(given.floor))
    if given.max_per_advertiser is not None:
        if given.max_per_advertiser < 1:
            raise InvalidInput(
                f"max_per_advertiser: expected 1 or more, got {shown(given.max_per_advertiser)}"
            )
        path.max_per_advertiser = min(given.max_per_advertiser, limits.MAX_K)
    if given.rank_by is not None:
        path.rank_by = to_choice(given.rank_by, "rank_by", RANKINGS)
    if given.withheld:
        path.withheld = (*base.withheld, *given.withheld)  # a path cannot lift the request's privacy
    for field in ("ignore_undeclared", "funnel", "details"):
        if (value := getattr(given, field)) is not None:
            setattr(path, field, value)
    return path


def _complete(path: Path) -> Path:
    if path.k is None:
        raise InvalidInput("k is required")
    if path.experts is None and path.user is None:
        raise InvalidInput("experts is required, or on an index with a model, user")
    return path


def _experts(given: _Experts) -> Experts:
    values = expert_matrix(given.values, "experts.values")
    keys = values if given.keys is None else expert_matrix(given.keys, "experts.keys")
    if keys.shape != values.shape:
        raise InvalidInput(f"experts.keys: expected the shape of values, {values.shape}, got {keys.shape}")
    if given.biases is None:
        return Experts(values, keys, np.zeros(len(values), np.float32), given.model or None)
    biases = vector_bytes(given.biases, len(values), "experts.biases")
    return Experts(values, keys, np.frombuffer(biases, np.float32), given.model or None)


def _ids(given: object, place: str) -> np.ndarray:
    if given is None:
        return NO_IDS
    if (
        isinstance(given, np.ndarray)
        and given.dtype == np.int64
        and given.ndim == 1
        and not (given < 0).any()
    ):
        return given
    try:
        ids = np.array(msgspec.convert(given, list[int]), np.int64)
        if not (ids < 0).any():
            return ids
    except (*MISFITS, OverflowError):
        pass
    try:
        spelt = to_shape(given, list[int | str | float])
    except InvalidInput:
        raise InvalidInput(f"{place}: expected a list of ids, got {shown(given)}") from None
    return np.array([to_id(value, f"{place}[{at}]") for at, value in enumerate(spelt)], np.int64)
