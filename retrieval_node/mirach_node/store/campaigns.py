"""Campaigns. An ad refers to its campaign by handle, so one write reaches all of a campaign's ads."""

import numpy as np

from mirach_kernels.tables import CAMPAIGN
from mirach_node.store.growth import Aside, with_room
from mirach_node.store.interner import Interner, number_keys
from mirach_node.store.state import State
from mirach_protocol.scalars import ABSENT, EARLIEST_US, LATEST_US

_STATUS = np.dtype([("version", "i8"), ("exists", "?"), ("paused", "?")])


class Campaigns:
    """A campaign has a handle while it exists or an ad names it. Handle 0 is for ads that name none."""

    def __init__(self, aside: Aside) -> None:
        self._aside = aside
        self.ids = Interner(aside)
        self.table = np.array([(1.0, EARLIEST_US, LATEST_US, 0)], CAMPAIGN)
        self.status = np.array([(ABSENT, False, False)], _STATUS)
        self.touched: list[np.ndarray] = []
        self.ids.acquire(number_keys(np.array([ABSENT])))

    @property
    def nbytes(self) -> int:
        return self.ids.nbytes + self.ids.handles * (CAMPAIGN.itemsize + _STATUS.itemsize)

    def save(self) -> State:
        used = self.ids.handles
        return {"ids": self.ids.save(), "table": self.table[:used], "status": self.status[:used]}

    def load(self, state: State) -> None:
        self.ids.load(state["ids"])
        self.table, self.status = state["table"].view(CAMPAIGN), state["status"].view(_STATUS)

    def hold(self, ids: np.ndarray) -> np.ndarray:
        needed, used = len(self.ids) + len(ids), self.ids.handles
        self.table = with_room(self.table, needed, used, self._aside)
        self.status = with_room(self.status, needed, used, self._aside)
        return self.ids.acquire(number_keys(ids))[0]

    def find(self, ids: np.ndarray) -> np.ndarray:
        """Handles, and -1 for campaigns that do not exist."""
        handles = self.ids.find(number_keys(ids))
        return np.where((handles >= 0) & self.status["exists"][handles], handles, -1)

    def write(self, handles: np.ndarray, heads: np.ndarray, expressions: np.ndarray) -> None:
        """Takes over one hold on each handle."""
        self.table["pacing"][handles] = np.where(heads["paused"], 0.0, heads["pacing"])
        self.table["expression"][handles] = expressions
        self.status["exists"][handles] = True
        for column, names in ((self.table, ("start_us", "end_us")), (self.status, ("version", "paused"))):
            for name in names:
                column[name][handles] = heads[name]
        self.touched.append(handles)

    def remove(self, handles: np.ndarray) -> None:
        self.table[handles], self.status[handles] = np.zeros((), CAMPAIGN), np.zeros((), _STATUS)
        self.ids.release(handles)
        self.touched.append(handles)

    def stop(self, handles: np.ndarray, versions: np.ndarray) -> None:
        self.table["pacing"][handles] = 0.0
        self.status["paused"][handles], self.status["version"][handles] = True, versions
        self.touched.append(handles)
