"""An ad, a campaign or a delivery context: its Kafka key, and its partition of the index log."""

from mirach_protocol.errors import InvalidInput
from mirach_protocol.limits import MAX_ID
from mirach_protocol.records import SHAPES

Thing = tuple[str, int]  # type and id
CAMPAIGNS = 0  # the partition that every shard follows
_KINDS = {kind.encode(): kind for kind in SHAPES}
_MASK = 2**64 - 1


def key_of(thing: Thing) -> bytes:
    return f"{thing[0]}/{thing[1]}".encode()


def thing_of(key: bytes | None) -> Thing | None:
    kind, _, digits = (key or b"").partition(b"/")
    if digits.isdigit() and len(digits) < 40 and kind.lower() in _KINDS and int(digits) <= MAX_ID:
        return _KINDS[kind.lower()], int(digits)
    return None


def partition_of(thing: Thing, partitions: int) -> int:
    """An ad and its delivery context share a partition. The hash is SplitMix64's, and part of the format."""
    kind, mixed = thing
    if kind == "campaign":
        return CAMPAIGNS
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB & _MASK
    return 1 + (mixed ^ mixed >> 31) % (partitions - 1)


def shard_partitions(number: int, shards: int, partitions: int) -> list[int]:
    if shards >= partitions:
        raise InvalidInput(
            f"the index log has {partitions - 1} partitions of ads, too few for {shards} shards"
        )
    return [CAMPAIGNS, *range(1 + number, partitions, shards)]
