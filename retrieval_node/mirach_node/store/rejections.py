"""Why an ad's latest record was rejected, for `explain`."""

from collections import OrderedDict

import numpy as np

from mirach_node.store.state import State
from mirach_protocol.rows import STOP
from mirach_protocol.versions import APPLIED, REFUSED

REMEMBERED = 100_000


class Rejections:
    def __init__(self) -> None:
        self._by_ad: OrderedDict[int, tuple[str, bool]] = OrderedDict()

    def __contains__(self, ad_id: int) -> bool:
        return ad_id in self._by_ad

    def of(self, ad_id: int) -> tuple[str | None, bool]:
        """The reason, and whether a rejected record has stopped the ad."""
        return self._by_ad.get(ad_id, (None, False))

    def note(self, heads: np.ndarray, outcomes: np.ndarray, reasons: dict[int, str]) -> None:
        if not (reasons or self._by_ad):
            return
        for row, (ad_id, action) in enumerate(heads[["id", "action"]].tolist()):
            if outcomes[row] == APPLIED:
                self._by_ad.pop(ad_id, None)
            elif outcomes[row] == REFUSED:
                self._by_ad[ad_id] = reasons.get(row, "invalid"), action == STOP or self.of(ad_id)[1]
        while len(self._by_ad) > REMEMBERED:
            self._by_ad.popitem(last=False)

    def save(self) -> State:
        return {"by_ad": list(self._by_ad.items())}

    def load(self, state: State) -> None:
        self._by_ad = OrderedDict(state["by_ad"])
