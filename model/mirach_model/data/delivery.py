"""Each ad's delivery context as it stood strictly before any moment."""

import numpy as np

from mirach_features.offline import columns
from mirach_features.offline.tables import Source
from mirach_model.data.events import Events, ad_ids
from mirach_model.data.logs import naming, side_table
from mirach_model.inputs.context import MAX_NAMES
from mirach_model.inputs.fields import to_number
from mirach_model.inputs.scales import Vocabulary
from mirach_model.settings import Recipe
from mirach_protocol.errors import InvalidInput

_WINDOWS_US = {"1h": 3_600 * 10**6, "24h": 86_400 * 10**6, "7d": 7 * 86_400 * 10**6}


class Timeline:
    """Moments in order of ad, then time."""

    def __init__(self, ads: np.ndarray, times_us: np.ndarray) -> None:
        self._ads, self._times_us = Vocabulary(np.unique(ads)), np.unique(times_us)
        keys = self._keys(ads, times_us)
        self.order = np.argsort(keys, kind="stable")
        self._sorted = keys[self.order]

    def before(self, ads: np.ndarray, times_us: np.ndarray) -> np.ndarray:
        """How many moments are of earlier ads, or of this ad and an earlier time."""
        return self._sorted.searchsorted(self._keys(ads, times_us))

    def _keys(self, ads: np.ndarray, times_us: np.ndarray) -> np.ndarray:
        return self._ads.rows(ads) * (len(self._times_us) + 1) + self._times_us.searchsorted(times_us)


class CountedDelivery:
    """Counts from the event log itself, under the names that `delivery` records should then use."""

    def __init__(self, events: Events) -> None:
        kinds = {"impressions": events.is_impression, "clicks": events.is_click}
        rows = {kind: chosen & ~events.is_repeat for kind, chosen in kinds.items() if chosen.any()}
        self._timelines = [Timeline(events.ads[each], events.known_us[each]) for each in rows.values()]
        self.names = [f"{kind}_{window}" for kind in rows for window in _WINDOWS_US]

    def at(self, ads: np.ndarray, times_us: np.ndarray) -> np.ndarray:
        counts = []
        for timeline in self._timelines:
            so_far = timeline.before(ads, times_us)
            counts += [so_far - timeline.before(ads, times_us - span) for span in _WINDOWS_US.values()]
        return np.column_stack(counts).astype(np.float64)


class LoggedDelivery:
    """A log of `delivery` records, as columns: the ad, the time, and each number of the context."""

    def __init__(self, source: Source, recipe: Recipe) -> None:
        table = side_table(source, "delivery", {recipe.ad_column: ["ad", "id"], recipe.time_column: ["time"]})
        ad, time = table.require(recipe.ad_column), table.require(recipe.time_column)
        others = (ad, time, table.find("version"), table.find("type"), "unnamed 0", "__index_level_0__")
        self.names = sorted(name for name in table.data.column_names if name not in others)
        if not 1 <= len(self.names) <= MAX_NAMES:
            raise InvalidInput(
                f"{table.name}: expected 1 to {MAX_NAMES} columns of context, beside {ad} and {time}"
            )
        ads = ad_ids(table, ad)
        self._timeline = Timeline(ads, naming(recipe).times_us(table))
        read = (columns.converted(table, name, _number) for name in self.names)
        values = np.column_stack([np.array(distinct, np.float64)[indices] for distinct, indices in read])
        self._ads = np.append(-1, ads[self._timeline.order])
        self._values = np.vstack([np.full(len(self.names), np.nan), values[self._timeline.order]])

    def at(self, ads: np.ndarray, times_us: np.ndarray) -> np.ndarray:
        latest = self._timeline.before(ads, times_us)
        return self._values[latest * (self._ads[latest] == ads)]


Delivery = CountedDelivery | LoggedDelivery


def _number(value: object) -> float:
    return to_number(value if value == value else None, "context")
