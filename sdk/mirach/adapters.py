"""For what ad teams already hold: OpenRTB bid requests and creatives, and Meta-style targeting specs."""

from mirach_protocol.adapters.meta.specs import from_meta
from mirach_protocol.adapters.openrtb.creatives import creative_labels
from mirach_protocol.adapters.openrtb.requests import from_openrtb, privacy_signals
from mirach_protocol.adapters.vocabulary import ATTRIBUTES, LABELS

__all__ = ["ATTRIBUTES", "LABELS", "creative_labels", "from_meta", "from_openrtb", "privacy_signals"]
