"""A message of the campaign topic: its record, and which thing that is about."""

import io
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from mirach_indexer.files import read_objects
from mirach_protocol.errors import InvalidInput, shown
from mirach_protocol.log.things import Thing, key_of, thing_of
from mirach_protocol.records import MAX_DEPTH, is_too_deep, record_type
from mirach_protocol.rows import STOP
from mirach_protocol.scalars import ABSENT, to_id

_LONGEST_REASON = 1000
_REASON = "rejected_because"  # no valid record has this field
_TOO_DEEP = f"nested too deeply; the limit is {MAX_DEPTH} levels"


class Reading(NamedTuple):
    thing: Thing | None
    record: dict[str, Any]  # as much as could be read
    fault: str = ""  # what is wrong already; the encoder finds the rest


class _Identity(msgspec.Struct, gc=False):
    id: Any = None
    type: Any = None


_decode = msgspec.json.Decoder().decode
_decode_identity = msgspec.json.Decoder(_Identity).decode
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


def read_message(key: bytes | None, value: bytes | None) -> Reading:
    if value is None:
        if thing := thing_of(key):
            return Reading(thing, {"type": thing[0], "id": thing[1], "deleted": True})
        return Reading(
            None, {}, f"a null value deletes, and needs a key such as ad/17; got {_shown_key(key)}"
        )
    try:
        record = _decode(value)
    except _UNREADABLE:
        record = _read_leniently(value)
    if value.count(b"{") + value.count(b"[") > MAX_DEPTH and isinstance(record, dict) and is_too_deep(record):
        shallow = {name: held for name, held in record.items() if not isinstance(held, dict | list)}
        return _identified(key, shallow)._replace(fault=_TOO_DEEP)
    return _identified(key, record)


def thing_in(key: bytes | None, value: bytes | None) -> Thing | None:
    """As `read_message` finds it, but skipping over the other fields."""
    try:
        identity = _decode_identity(value or b"")
    except _UNREADABLE:
        return read_message(key, value).thing
    return _identified(key, {"type": identity.type, "id": identity.id}).thing


def stand_in(kind: str, head: tuple, reason: str) -> bytes:
    """A small invalid record with all that counts of a rejected one, whose `rejected_head` this is."""
    number, version, action = head[:3]
    record = {"type": kind, "id": number, "version": None if version == ABSENT else version}
    return msgspec.json.encode({**record, "paused": action == STOP, _REASON: shortened(reason)})


def shortened(reason: str) -> str:
    return reason[:_LONGEST_REASON].encode(errors="replace").decode()


def _read_leniently(value: bytes) -> object:
    text = io.StringIO(value.decode("utf-8-sig", "surrogateescape"))
    found = [record for _, record in islice(read_objects(text), 2)]
    if not found:
        return InvalidInput("the value is empty; to delete, send a null value")
    if isinstance(found[0], InvalidInput) and str(found[0]).startswith("nested too deeply"):
        return InvalidInput(f"not valid JSON: {_TOO_DEEP}")  # a file may go deeper than a message
    if len(found) > 1 and not isinstance(found[0], InvalidInput):
        return InvalidInput("more follows the first record; send one record a message")
    return found[0]


def _identified(key: bytes | None, record: Any) -> Reading:
    keyed = thing_of(key)
    try:
        if isinstance(record, InvalidInput):
            raise record
        named = record_type(record), to_id(record.get("id"), "id")
        if named[1] == ABSENT:
            raise InvalidInput("id is required")
    except (InvalidInput, RecursionError) as error:
        fault = str(error) if isinstance(error, InvalidInput) else _TOO_DEEP
        return Reading(keyed, record if isinstance(record, dict) else {}, fault)
    if keyed == named or not key:
        reason = record.get(_REASON)
        return Reading(named, record, reason if isinstance(reason, str) else "")
    fault = f"the key {_shown_key(key)} disagrees with the body, which is {key_of(named).decode()}"
    # A pause under campaign/5 that leaves out its type is meant for the campaign, not for ad 5.
    is_untyped = keyed and keyed[1] == named[1] and record.get("type") is None
    return Reading(keyed if is_untyped else named, record, fault)


def _shown_key(key: bytes | None) -> str:
    return shown(key.decode(errors="replace")) if key else "no key"
