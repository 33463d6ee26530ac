"""A request's `user`, which a model turns into experts. No error here quotes a value."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from mirach_protocol import limits
from mirach_protocol.errors import InvalidInput, shown

_Feature = str | int | float | bool


class User(msgspec.Struct):
    id: str | None
    features: dict[str, _Feature]
    deadline: float = math.inf  # of its call, by time.monotonic()


def check_feature_sizes(all_features: Sequence[Mapping[str, Any]]) -> None:
    """Of a request and its paths together."""
    if (count := sum(map(len, all_features))) > limits.MAX_VALUES:
        raise InvalidInput(f"user.features: {count:,} values; the limit is {limits.MAX_VALUES:,}")
    texts = [each for held in all_features for each in (*held, *held.values()) if isinstance(each, str)]
    try:
        is_short = sum(map(len, texts)) <= limits.MAX_VALUES_BYTES  # before any of it is copied
        if not (is_short and len("".join(texts).encode()) <= limits.MAX_VALUES_BYTES):
            raise InvalidInput(f"user.features: too long; the limit is {limits.MAX_VALUES_BYTES >> 20} MiB")
    except UnicodeError:
        raise InvalidInput("user.features: holds invalid Unicode") from None


def parse_user(given_id: object, features: Mapping[str, Any] | None) -> User:
    present = {name: value for name, value in (features or {}).items() if value is not None}
    user_id = None if given_id is None else to_user(given_id, "user.id")
    return User(user_id, {name: _feature(name, value) for name, value in present.items()})


def to_user(value: object, place: str = "user") -> str:
    if isinstance(value, int | np.integer) and not isinstance(value, bool) and abs(int(value)) < 2**256:
        return str(value)
    if isinstance(value, str) and value.isprintable() and 0 < len(value.encode()) <= limits.MAX_USER_BYTES:
        return str(value)
    raise InvalidInput(
        f"{place}: expected a whole number, or 1 to {limits.MAX_USER_BYTES} bytes of printable text"
    )


def _feature(name: str, value: Any) -> _Feature:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, int) and value.bit_length() <= 256:
        # Features read digits as the number that they spell, and a double on the wire would round it.
        return value if abs(value) < 2**53 else str(value)
    if isinstance(value, str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise InvalidInput(f"user.features[{shown(name)}]: expected one finite number, text or boolean")
