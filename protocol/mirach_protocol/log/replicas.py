"""What each ready replica reports under its name, so that a publisher can wait for all of them."""

import msgspec

from mirach_protocol.log.sealing import unseal


class Report(msgspec.Struct, array_like=True):
    log_id: str
    campaigns_id: str
    offsets: dict[int, int]  # by partition of the campaign topic: it serves every record before these
    serves_until_s: float  # when it will refuse as stale, unless it reports again


_decoder = msgspec.msgpack.Decoder(Report)


def read_report(value: bytes | None) -> Report | None:
    """None for a replica that has left."""
    return unseal(value, _decoder)
