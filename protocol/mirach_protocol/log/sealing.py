"""How our own Kafka messages are framed: a CRC-32 of the rest, the format's version, then MessagePack."""

from typing import Any
from zlib import crc32

import msgspec

from mirach_protocol.errors import InvalidInput

FORMAT = 1
_PREFIX = bytes([FORMAT])
_encode = msgspec.msgpack.Encoder().encode


def seal(value: msgspec.Struct) -> bytes:
    body = _PREFIX + _encode(value)
    return crc32(body).to_bytes(4, "little") + body


def unseal(sealed: bytes | None, decoder: msgspec.msgpack.Decoder) -> Any:
    """None if it is damaged, or not ours."""
    if not sealed or len(sealed) < 6 or crc32(body := sealed[4:]) != int.from_bytes(sealed[:4], "little"):
        return None
    if body[0] != FORMAT:
        raise InvalidInput(
            f"a message has format {body[0]}, and this version of Mirach reads {FORMAT}: upgrade"
        )
    try:
        return decoder.decode(body[1:])
    except (msgspec.DecodeError, UnicodeError):
        return None
