"""Where users take a thing once, what each already had."""

import numpy as np

from mirach_model.data.delivery import Timeline
from mirach_model.data.events import Events
from mirach_protocol.limits import MAX_EXCLUDED_IDS


def taken_before(events: Events, rows: np.ndarray) -> list[np.ndarray]:
    """For each row, the ads that its user had engaged with. They are views of one array."""
    engaged = np.flatnonzero(events.is_engagement & ~events.is_anonymous)
    engaged = engaged[np.lexsort([each[engaged] for each in (events.times_us, events.ads, events.owners)])]
    is_new = [np.diff(each[engaged], prepend=-1) != 0 for each in (events.ads, events.owners)]
    firsts = engaged[np.any(is_new, axis=0)]
    timeline = Timeline(events.owners[firsts], events.times_us[firsts])
    ads, owners = events.ads[firsts[timeline.order]], events.owners[rows]
    starts = timeline.before(owners, events.times_us.min(keepdims=True))
    stops = timeline.before(owners, events.times_us[rows])
    return [ads[start:stop][-MAX_EXCLUDED_IDS:] for start, stop in zip(starts, stops, strict=True)]
