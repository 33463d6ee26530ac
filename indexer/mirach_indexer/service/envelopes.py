"""The keys of the sorted topic. A message's value there is the producer's, untouched."""

import msgspec

from mirach_protocol.log.sealing import unseal
from mirach_protocol.log.things import Thing


class Envelope(msgspec.Struct, array_like=True, tag=0, gc=False):
    """Where a record came from."""

    sorted_id: str  # a sorter that has yet to notice that the topic was created again would leave a gap in it
    campaigns_id: str
    partition: int
    epoch: int  # a partition that lost its tail uses offsets again, but under a higher leader epoch
    offset: int
    published_s: float
    key: bytes | None
    trace: str
    thing: Thing | None  # which chose the partition
    fault: str = ""
    turn_s: float = 0.0  # see `Clock`


class Heartbeat(msgspec.Struct, array_like=True, tag=1):
    """Every record before these offsets, and so every one published to them before `at_s`, came earlier."""

    sorted_id: str
    campaigns_id: str
    partitions: int
    offsets: dict[int, int]
    at_s: float


class Names(msgspec.Struct, array_like=True, tag=2):
    """From an indexer that is starting, so that those with an older spec take the records that follow."""

    attributes: dict[str, str]
    labels: dict[str, str]


_decoder = msgspec.msgpack.Decoder(Envelope | Heartbeat | Names)


def read_envelope(key: bytes | None) -> Envelope | Heartbeat | Names | None:
    return unseal(key, _decoder)
