"""A message of the rejected topic. It is plain JSON, since people and other programs read it too."""

import msgspec

FORMAT = 1


class Complaint(msgspec.Struct):
    format: int
    reason: str
    # Where the record was published, and its first part:
    topic: str
    partition: int
    offset: int
    record: str | None


_decode = msgspec.json.Decoder(Complaint).decode


def read_complaint(value: bytes | None) -> Complaint | None:
    """None for somebody else's message."""
    try:
        return _decode(value or b"")
    except (msgspec.DecodeError, UnicodeError):
        return None
