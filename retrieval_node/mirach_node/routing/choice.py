"""Which routes a request tries, and in what order."""

import math
import random
from collections.abc import Sequence
from enum import IntEnum
from hashlib import blake2b
from typing import NamedTuple

from google.protobuf.message import DecodeError

from mirach_node.routing.route import Route
from mirach_protocol.wire.documents import from_struct
from mirach_protocol.wire.schema import raw


class Entry(NamedTuple):
    """A route as the file now has it."""

    route: Route
    share: float
    is_listed: bool = True  # one that has left the file serves until another can


class Standing(IntEnum):
    """Lower goes first. The first three are ready."""

    SHARING = 0
    STANDBY = 1
    UNLISTED = 2
    BEHIND = 3
    DOWN = 4


def standing(entry: Entry) -> Standing:
    if not entry.route.is_whole():
        return Standing.DOWN
    if not entry.route.has_caught_up:
        return Standing.BEHIND
    return Standing.SHARING if entry.share else Standing.STANDBY if entry.is_listed else Standing.UNLISTED


def order(entries: Sequence[Entry], request: bytes) -> list[Entry]:
    """A user's place is the same on every router, and a changed share moves only the users that it must."""
    try:
        message = raw.SearchRequest.FromString(request)
    except DecodeError:
        return sorted(entries, key=standing)  # the route words the refusal
    parts = [message, *(path.value for path in message.paths)]
    users = [from_struct(part.user).get("id") for part in parts if part.HasField("user")]
    # Vectors mean something only against the ads that they were made for.
    if named := next((part.experts.model for part in parts if part.experts.model), None):
        suited = [entry for entry in entries if entry.route.model == named]
    else:
        suited = [entry for entry in entries if (entry.route.model is not None) == bool(users)]
    user = next((each for each in users if each is not None), None)
    return sorted(suited or entries, key=lambda entry: (standing(entry), _distance(entry, user)))


def _distance(entry: Entry, user: object) -> float:
    """Exponential, at the rate of its share, so each route is the nearest for just its share of the users."""
    if not entry.share:
        return math.inf
    if user is None:
        return random.expovariate(entry.share)
    digest = blake2b(f"{entry.route.name}\n{user}".encode(), digest_size=6).digest()
    return -math.log((int.from_bytes(digest) + 0.5) / 2**48) / entry.share
