"""What an index answers: to a search, to explain, and to a batch of records."""

from enum import StrEnum

import msgspec


class Funnel(msgspec.Struct):
    """How many ads were left after each step."""

    stored: int
    active: int
    in_flight: int
    targeted: int
    filtered: int
    eligible: int
    above_floor: int
    returned: int


class WithoutHistory(StrEnum):
    """Why a user who has an id was answered as an unknown one."""

    NO_STORE = "no_store"
    STORE_UNAVAILABLE = "store_unavailable"
    WITHHELD = "withheld"


class Reply(msgspec.Struct, repr_omit_defaults=True):
    """The best ads first. A request with `paths` is answered in `paths` alone."""

    ids: list[int]
    scores: list[float]
    eligible: int
    relevance: list[float] | None = None  # with `details`
    advertiser_ids: list[int | None] | None = None  # with `details`
    funnel: Funnel | None = None
    paths: "dict[str, Reply]" = {}
    staleness_s: float | None = None  # from a Kafka-fed node: changes older than this are all applied
    missing_shards: list[int] | None = None  # from a router, with `allow_partial`: their ads are left out
    model: str | None = None  # that made the ads' vectors
    without_history: WithoutHistory | None = None

    def to_dict(self) -> dict[str, object]:
        """The JSON shape, without the parts that were not asked for."""
        if self.paths:
            shared = ("staleness_s", "missing_shards", "model", "without_history")
            parts = {"paths": {name: reply.to_dict() for name, reply in self.paths.items()}}
            parts |= msgspec.to_builtins({name: getattr(self, name) for name in shared})
        else:
            parts = msgspec.to_builtins(self)
        return {name: part for name, part in parts.items() if part not in (None, {})}


class Reason(StrEnum):
    """In the order in which they are checked."""

    UNKNOWN = "unknown"
    REJECTED = "rejected"
    PAUSED = "paused"
    CAMPAIGN_MISSING = "campaign_missing"
    OUT_OF_FLIGHT = "out_of_flight"
    TARGETING = "targeting"
    OUT_OF_SCHEDULE = "out_of_schedule"
    FILTERED = "filtered"
    EXCLUDED = "excluded"
    BELOW_FLOOR = "below_floor"
    CAPPED = "capped"
    OUTRANKED = "outranked"
    SERVED = "served"


class ExpertShare(msgspec.Struct):
    gate: float
    value: float


class Explanation(msgspec.Struct, omit_defaults=True, repr_omit_defaults=True):
    """The first reason that an ad did not serve. With `paths`, this is the first path's, beside them all."""

    ad_id: int
    reason: Reason
    message: str
    clause: str | None = None  # the part of the targeting or filter that failed
    values: dict[str, list] | None = None  # what the user or ad holds for the names in `clause`
    rejection: str | None = None  # why the ad's latest record was rejected
    advertiser_id: int | None = None
    score: float | None = None
    ecpm: float | None = None
    relevance: float | None = None
    experts: list[ExpertShare] = []
    rank: int | None = None  # from 1: in the reply if served, and otherwise among all ads above the floor
    cutoff: float | None = None  # the last score of a full reply
    paths: "dict[str, Explanation]" = {}
    model: str | None = None
    without_history: WithoutHistory | None = None

    @property
    def served(self) -> bool:
        return self.reason is Reason.SERVED


def source_of(answer: Reply | Explanation) -> str:
    """Its model, and whether that lacked the user's history, for people. Empty without a model."""
    lack = f", without the user's history ({answer.without_history})" if answer.without_history else ""
    return f"by {answer.model}{lack}" if answer.model else ""


class Stats(msgspec.Struct):
    backend: str
    ads: int
    campaigns: int
    expressions: int  # distinct ones
    remembered_deletes: int
    vector_bytes: int  # vectors, with their scales, biases and prices
    targeting_bytes: int  # expressions, and the index over them
    other_bytes: int  # ids, versions, labels, flights, campaigns and remembered deletes


class RouteStats(msgspec.Struct):
    name: str
    model: str | None
    share: float
    ready: bool  # every shard is, and it has caught up with the other routes
    problem: str | None
    ads: int
    staleness_s: float | None


class ServerStats(Stats):
    ready: bool
    problem: str | None  # why it is not ready
    staleness_s: float | None  # with a feed: every change published before now_s - staleness_s is applied
    now_s: float  # the server's clock, in Unix seconds
    shard: int | None = None  # from a node started with --shard NUMBER/COUNT
    shard_count: int | None = None
    model: str | None = None
    routes: list[RouteStats] = []  # from a router
    refused: str | None = None  # why the latest change to the routes file, or the model, was not taken

    @classmethod
    def empty(cls, now_s: float) -> "ServerStats":
        return cls("", 0, 0, 0, 0, 0, 0, 0, False, None, None, now_s)


class KnownAd(msgspec.Struct):
    """An ad that a shard stores, or whose delete, delivery or rejection it remembers."""

    id: int
    stored: bool
    version: int  # remembered of an ad that is not stored, or ABSENT


class Rejection(msgspec.Struct):
    position: int  # from 0, in the records given
    reason: str


class ApplyReport(msgspec.Struct):
    applied: int = 0
    stale: int = 0
    rejected: list[Rejection] = []
