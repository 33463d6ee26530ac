"""Requests to bytes and back. The server checks what it reads with the same code as an `Index`."""

import math
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from mirach_protocol.errors import InvalidInput, InvalidRequest
from mirach_protocol.requests import Experts, Path, Request, parse_ad_id, parse_request, path_place
from mirach_protocol.scalars import EPOCH
from mirach_protocol.wire.documents import attributes_json, from_json, from_list, from_struct
from mirach_protocol.wire.schema import MAX_ITEM_BYTES, MAX_MESSAGE_BYTES, public, raw

_ID_KINDS = ("ads", "campaigns", "advertisers")
_FLOAT, _ID = np.dtype("<f4"), np.dtype("<i8")
_REQUIRED = {"k": 1, "experts": {"values": [[0.0]]}}


def encode_request(request: Mapping[str, Any]) -> tuple[bytes, Request]:
    """Raises InvalidRequest for whatever is wrong without the index's spec."""
    parsed, message = parse_request(request), raw.SearchRequest()
    try:
        if not parsed.names:
            _fill(message, request, parsed.paths[0])
        else:
            _fill_part(message, {**request, "paths": None})
            for name in parsed.names:
                _fill_part(message.paths.add(key=name).value, request["paths"][name])
    except InvalidRequest:
        raise
    except (ValueError, TypeError, RecursionError) as error:
        cause = "text is not valid Unicode" if isinstance(error, UnicodeError) else error
        raise InvalidRequest(f"the request cannot be sent: {cause}") from None
    if parsed.allow_partial:
        message.allow_partial = True
    data = message.SerializeToString()
    if len(data) > MAX_ITEM_BYTES:
        raise InvalidRequest(
            f"the request has {len(data):,} bytes; the limit is {MAX_MESSAGE_BYTES >> 20} MiB"
        )
    return data, parsed


def _fill_part(message: Any, part: Mapping[str, Any]) -> None:
    given = {name: value for name, value in part.items() if value is not None}
    _fill(
        message, given, parse_request((_REQUIRED if given.get("user") is None else {"k": 1}) | given).paths[0]
    )


def _fill(message: Any, given: Mapping[str, Any], path: Path) -> None:
    """The fields that were given, in the types that parsing gave them."""
    for name, value in given.items():
        if value is None or name in ("paths", "allow_partial"):
            continue
        if name == "experts":
            put_experts(message.experts, path.experts)
        elif name == "user" and path.user:
            message.user.update({"id": path.user.id, "features": path.user.features or None})
        elif name == "attributes":
            message.attributes_json = attributes_json(path.attributes)
        elif name == "exclude":
            for kind in _ID_KINDS:
                getattr(message.exclude, kind).append(getattr(path.exclusions[0], kind).tobytes())
        elif name == "filter":
            message.filter = "".join(path.filters)
        elif name == "withheld":
            message.withheld.extend(path.withheld)
        elif name == "now":
            message.now.seconds, micros = divmod(path.now_us or 0, 10**6)
            message.now.nanos = micros * 1000
        else:
            setattr(message, name, getattr(path, name))


def put_experts(target: Any, experts: Experts) -> None:
    target.count = len(experts.values)
    target.flat_values.append(experts.values.tobytes())
    if experts.keys is not experts.values:
        target.flat_keys.append(experts.keys.tobytes())
    target.biases.append(experts.biases.tobytes())
    if experts.model:
        target.model = experts.model


def read(kind: str, data: bytes) -> Any:
    """A caller's message, as its `raw` class. No field is ever skipped, since it may be a restriction."""
    try:
        message = getattr(raw, kind).FromString(data)
        if not _drop_unknown(message):
            return message
        # Protobuf also allows arrays that are not packed. The public class reads those, and packs them.
        message = getattr(public, kind).FromString(data)
        numbers = [field.field_number for field in UnknownFieldSet(message)]  # type: ignore[attr-defined]
        if _drop_unknown(message):
            field = f"field {numbers[0]}" if numbers else "a nested field"
            raise InvalidRequest(
                f"{kind}: {field} is unknown or mistyped; is the client newer than the server?"
            )
        return getattr(raw, kind).FromString(message.SerializeToString())
    except DecodeError:
        raise InvalidRequest(f"the message is not a valid mirach.v1.{kind}") from None


def read_explain(data: bytes) -> tuple[int, Any]:
    """An ExplainRequest's ad, and the message."""
    message = read("ExplainRequest", data)
    return parse_ad_id(message.ad_id if message.HasField("ad_id") else None), message


def _drop_unknown(message: Any) -> bool:
    size = message.ByteSize()
    message.DiscardUnknownFields()
    return message.ByteSize() != size


def decode_request(message: Any, deadline: float = math.inf) -> Request:
    try:
        fields = _fields(message)
    except InvalidInput as error:
        raise InvalidRequest(str(error)) from None
    request = parse_request(fields)
    for path in request.paths:
        if path.user:
            path.user.deadline = deadline
    return request


def _fields(message: Any) -> dict[str, Any]:
    fields = {}
    for field, value in message.ListFields():
        name = field.name
        fields[name] = _READERS[name](value) if name in _READERS else value
    if "attributes_json" in fields:
        if "attributes" in fields:
            raise InvalidInput("give attributes or attributes_json, not both")
        fields["attributes"] = fields.pop("attributes_json")
    return fields


def _array(chunks: Any, dtype: np.dtype, place: str) -> np.ndarray:
    try:
        return np.frombuffer(b"".join(chunks[:]), dtype)
    except ValueError:
        raise InvalidInput(f"{place}: its bytes are not a whole number of values") from None


def _experts(message: Any) -> dict[str, Any]:
    experts: dict[str, Any] = {}
    for field, value in message.ListFields():
        name = field.name
        if name == "biases":
            experts[name] = _array(value, _FLOAT, "experts.biases")
        elif name in ("values", "keys"):
            experts[name] = [from_list(row) for row in value]
        elif name == "model":
            experts[name] = value
        elif name != "count":
            numbers, count = _array(value, _FLOAT, f"experts.{name}"), message.count
            if (nested := name.removeprefix("flat_")) in experts:
                raise InvalidInput(f"experts: give {nested} or {name}, not both")
            if count < 1 or len(numbers) % count:
                raise InvalidInput(f"experts.count: {count} does not divide the {len(numbers)} {name}")
            experts[nested] = numbers.reshape(count, -1)
    return experts


def _attributes(text: str) -> Any:
    try:
        return from_json(text)
    except InvalidInput as error:
        raise InvalidInput(f"attributes_json: {error}") from None


def _now(time: Any) -> Any:
    try:
        return EPOCH + timedelta(seconds=time.seconds, microseconds=time.nanos // 1000)
    except OverflowError:
        return time.seconds  # which parsing refuses, with its own words


def _paths(entries: Any) -> dict[str, Any]:
    paths = {}
    for entry in entries:
        try:
            paths[entry.key] = _fields(entry.value)
        except InvalidInput as error:
            raise InvalidInput(f"{path_place(entry.key)}{error}") from None
    return paths


_READERS: dict[str, Callable[[Any], Any]] = {
    "experts": _experts,
    "attributes": from_struct,
    "attributes_json": _attributes,
    "user": from_struct,
    "withheld": list,
    "exclude": lambda lists: {
        kind: _array(getattr(lists, kind), _ID, f"exclude.{kind}") for kind in _ID_KINDS
    },
    "now": _now,
    "paths": _paths,
}
