"""What an impression or a deal costs at least, in the index's currency. That may depend on an ad's length."""

from collections.abc import Mapping
from typing import NamedTuple

from mirach_protocol.adapters.clauses import TRUE, between
from mirach_protocol.adapters.fields import Fields
from mirach_protocol.adapters.openrtb.media import limit
from mirach_protocol.errors import shown
from mirach_protocol.limits import MAX_PATHS

_USUAL_LENGTHS_S = (6, 10, 15, 20, 30, 45, 60, 90, 120)


class Floors(NamedTuple):
    flat: float = 0.0
    per_second: float = 0.0
    by_length: tuple[tuple[int, int | None, float], ...] = ()  # shortest, longest, floor

    def over(self, impression: "Floors") -> "Floors":
        """A deal's floors replace its impression's. Without a flat floor of its own, it takes that one."""
        return self._replace(flat=self.flat or impression.flat) if any(self) else impression

    def bands(self, player: Fields | None) -> list[tuple[str, float]]:
        """Clauses on an ad's length, each with its floor. Where several floors apply, the highest does."""
        if player is None or not (self.per_second or self.by_length):
            return [(TRUE, self.flat)]
        longest = limit(player, "maxduration") or limit(player, "poddur")
        exact = player.integers("rqddurs")
        if len(exact) > MAX_PATHS:
            raise player.error("rqddurs", f"too many to price one by one; the limit is {MAX_PATHS}")
        ends = {end for low, high, _ in self.by_length for end in (low - 1, high) if end and end > 0}
        if self.per_second:
            # An ad of an unusual length is asked the price of the next usual one.
            ends.update(exact or _USUAL_LENGTHS_S)
        last = max(exact) if exact else longest or (max(ends) if self.per_second else None)
        shortest = limit(player, "minduration") or 0
        inner = sorted(end for end in ends if end >= shortest and (last is None or end < last))
        bands = []
        for low, high in zip([0, *(end + 1 for end in inner)], [*inner, last], strict=True):
            first = max(low, shortest, 1)
            covering = (floor for start, end, floor in self.by_length if start <= first <= (end or first))
            bands.append(
                (between("duration", low, high), max(self.flat, self.per_second * (high or 0), *covering))
            )
        return bands


def read_floors(seller: Fields, timed: Fields | None, rates: Mapping[str, float]) -> Floors:
    """`seller` is an impression or a deal, and `timed` is whatever holds its floors by length."""
    currency = (seller.text("bidfloorcur") or "USD").upper()

    def floor(holder: Fields, name: str) -> float:
        if not (amount := holder.amount(name)):
            return 0.0
        if currency not in rates:
            raise holder.error(name, f"is in {shown(currency)}, not the index's currency; give that a rate")
        return amount * rates[currency]

    if timed is None:
        return Floors(floor(seller, "bidfloor"))
    by_length: list[tuple[int, int | None, float]] = []
    for band in timed.children("durfloors"):
        if len(by_length) == MAX_PATHS:
            raise timed.error("durfloors", f"too many; the limit is {MAX_PATHS}")
        by_length.append((limit(band, "mindur") or 0, limit(band, "maxdur"), floor(band, "bidfloor")))
        band.refuse_unread("ext")
    return Floors(floor(seller, "bidfloor"), floor(timed, "mincpmpersec"), tuple(by_length))
