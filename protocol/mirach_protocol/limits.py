"""Input past one of these is refused, with a message that names it."""

MAX_ID = 2**63 - 1
MAX_DIM = 1024
MAX_K = 16_384
MAX_EXPERTS = 16
MAX_NAMES = 10_000  # attributes, or labels
MAX_NAME_BYTES = 255

MAX_EXPRESSION_BYTES = 1 << 20
MAX_EXPRESSION_VALUES = 100_000
MAX_EXPRESSION_DEPTH = 64
MAX_SCHEDULE_WINDOWS = 336

MAX_VALUES = 10_000  # a request's attributes, or an ad's labels
MAX_VALUES_BYTES = 1 << 22
MAX_EXCLUDED_IDS = 100_000
MAX_PATHS = 64
MAX_USER_BYTES = 512  # of an id
