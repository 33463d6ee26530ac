"""The bounds of features and of stored users. Online and offline share them, so their values agree."""

HISTORY_EVENTS = 1024  # a feature sees this many of the newest events before the request
KEPT_EVENTS = HISTORY_EVENTS + 64  # so that events stamped ahead of the reader's clock displace none
KEPT_VALUES_PER_FIELD = 4  # likewise for a profile field
KEPT_PROFILE_VALUES = 16_384
KEPT_VERSIONS = 20
CLOCK_SKEW_US = 86_400 * 1_000_000  # an erasure also shuts out replays of what was stamped this far ahead

MAX_EVENT_FIELDS = 128
MAX_PROFILE_FIELDS = 4096  # in one record

MAX_NODES = 4096  # in one feature
MAX_LISTED = 100_000  # values or edges in one node
MAX_BUFFER_WORDS = 2**30  # in one plan, whose steps hold places as int32
MAX_SECONDS = 100 * 365 * 86_400
