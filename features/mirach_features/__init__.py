"""Features that are released one by one, and executed as one plan. See docs/features.md.

The parts with heavier dependencies are imported by their own names: `stores.redis.RedisStore`, `feed.Feed`
and `offline.backfill.Backfill`.
"""

from mirach_features.definition.config import Config, parse_config
from mirach_features.definition.expressions import Category, Condition, Number, Sequence
from mirach_features.definition.feature import Feature, feature
from mirach_features.definition.files import Fault, read_definitions
from mirach_features.definition.sources import event, events, profile, request
from mirach_features.plan.plan import Plan
from mirach_features.plan.values import Batch, Values
from mirach_features.reader import Reader
from mirach_features.release.check import check
from mirach_features.release.registry import Registry
from mirach_features.release.samples import Samples
from mirach_features.stores.cells import category_of
from mirach_features.stores.memory import MemoryStore
from mirach_features.stores.store import Store, StoreError

__all__ = [
    "Batch",
    "Category",
    "Condition",
    "Config",
    "Fault",
    "Feature",
    "MemoryStore",
    "Number",
    "Plan",
    "Reader",
    "Registry",
    "Samples",
    "Sequence",
    "Store",
    "StoreError",
    "Values",
    "category_of",
    "check",
    "event",
    "events",
    "feature",
    "parse_config",
    "profile",
    "read_definitions",
    "request",
]
