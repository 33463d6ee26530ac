"""An ad's `features`: which kind each field is, and what a value of that kind may be."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from mirach_protocol.errors import InvalidInput, shown

MAX_FIELDS = 1024  # that a model uses
MAX_ITEMS = 4096  # in a list
MAX_CHARACTERS = 65_536  # in a text
_SAMPLE = 20_000
_SCALARS: tuple[type, ...] = (str, int, float, np.integer, np.floating, np.bool_)
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|code)s?$|^zip|postcode|postal)|[a-z]I[dD]s?$")
_LIKE_A_NUMBER = re.compile(r"\W{0,3}\d[\d\s.,']*(\W{1,3}| \w{1,4})?")
_DECIMAL = re.compile(r"\s*[+-]?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][+-]?\d{1,2})?\s*", re.ASCII)

Features = Mapping[str, Any] | None


class Field(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    name: str
    kind: Literal["category", "text", "number", "vector"]
    size: Annotated[int, msgspec.Meta(ge=0, le=MAX_ITEMS)] = 0  # of a vector
    scale: Annotated[float, msgspec.Meta(gt=0)] = 1.0  # a vector's usual length


def check_shape(features: object) -> None:
    """What holds for every model: a flat object of numbers, text, booleans and lists of those."""
    if features is None:
        return
    if not isinstance(features, Mapping):
        raise InvalidInput(f"features: expected an object, got {shown(features)}")
    for name, value in features.items():
        if not isinstance(name, str):
            raise InvalidInput(f"features: expected names that are text, got {shown(name)}")
        if len(listed := items(value)) > MAX_ITEMS:
            raise InvalidInput(f"features.{name[:80]}: {len(listed):,} items; the limit is {MAX_ITEMS:,}")
        for item in () if _are_floats(listed) else listed:
            if fault := _fault(item):
                raise InvalidInput(f"features.{name[:80]}: {fault}")


def items(value: Any) -> list | tuple:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, np.ndarray):
        return np.atleast_1d(value).tolist()
    return () if value is None else (value,)


def to_number(value: Any, place: str) -> float:
    """NaN for no value. Digits in quotes are a number, as they are in a CSV file."""
    if _is_blank(value):
        return math.nan
    if _fault(value) or (isinstance(value, str) and not _DECIMAL.fullmatch(value)):
        raise InvalidInput(f"{place}: expected a finite number, got {shown(value)}")
    return float(value)


def to_vector(value: Any, field: Field) -> list[float]:
    place, listed = f"features.{field.name}", items(value)
    if listed and len(listed) != field.size:
        raise InvalidInput(f"{place}: expected {field.size} numbers, got {len(listed)}")
    if _are_floats(listed):
        return list(listed)
    return [to_number(item, place) for item in listed] or [math.nan] * field.size


def infer_fields(ads: Iterable[Features], doubts: list[str]) -> list[Field]:
    """From every ad, so that none is later refused for a field's kind. Warnings go to `doubts`."""
    columns = defaultdict(list)
    for features in ads:
        for name, value in (features or {}).items():
            if len(items(value)) and not _is_blank(value):
                columns[name].append(value)
    commonest = sorted(columns, key=lambda name: (-len(columns[name]), name))[:MAX_FIELDS]
    return [_field(name, columns[name], doubts) for name in sorted(commonest)]


def _field(name: str, values: list, doubts: list[str]) -> Field:
    if _ID_NAME.search(name):
        return Field(name, "category")
    if all(map(_is_number, values)):
        return Field(name, "number")
    if all(isinstance(value, _SCALARS) for value in values):
        if np.mean([bool(_LIKE_A_NUMBER.fullmatch(str(each)[:40])) for each in values[:_SAMPLE]]) > 0.5:
            odd = next(value for value in values if not _is_number(value))
            doubts.append(
                f"{name} is not read as a number, because {shown(odd)} is not one such as 1234.5, nor empty."
            )
        spaced = sum(" " in str(value).strip() for value in values)
        return Field(name, "text" if 4 * spaced >= len(values) else "category")
    size = len(items(values[0]))
    if size > 1 and all(
        len(each) == size and (_are_floats(each) or all(map(_is_number, each))) for each in map(items, values)
    ):
        vectors = np.array(values[:_SAMPLE], np.float64)
        if (vectors % 1).any():  # whole numbers are ids
            return Field(name, "vector", size, float(np.linalg.norm(vectors, axis=1).mean()) or 1.0)
    return Field(name, "category")


def _are_floats(listed: list | tuple) -> bool:
    """Whether they are all plain and finite, found far quicker than one by one."""
    return len(listed) > 1 and set(map(type, listed)) == {float} and sum(map(abs, listed)) < 1e38


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and value.strip() in ("", "NaN", "nan"))


def _is_number(value: object) -> bool:
    if isinstance(value, str):
        return bool(_DECIMAL.fullmatch(value))
    return isinstance(value, int | float | np.number) and not isinstance(value, bool)


def _fault(item: Any) -> str | None:
    if isinstance(item, str):
        is_long = len(item) > MAX_CHARACTERS
        return f"{len(item):,} characters; the limit is {MAX_CHARACTERS:,}" if is_long else None
    if item is not None and not issubclass(type(item), _SCALARS):
        return f"expected numbers, text, booleans or a list of those, got {shown(item)}"
    return None if item is None or -1e38 < item < 1e38 else f"expected a finite number, got {shown(item)}"
