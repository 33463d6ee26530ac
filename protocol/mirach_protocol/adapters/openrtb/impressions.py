"""One impression's offers: who may buy it, with what creative, and at what floor."""

from collections import defaultdict
from collections.abc import Mapping

from mirach_protocol.adapters.clauses import FALSE, all_of, any_of, one_of
from mirach_protocol.adapters.fields import Fields
from mirach_protocol.adapters.openrtb.floors import Floors, read_floors
from mirach_protocol.adapters.openrtb.media import MEDIA, TIMED, media_filter
from mirach_protocol.adapters.spellings import domains

_ABOUT_IMPRESSIONS = (
    "id metric displaymanager displaymanagerver instl tagid clickbrowser rwdd ssai exp qty dt refresh ext"
)


def filters_by_floor(imp: Fields, rates: Mapping[str, float]) -> dict[float, str]:
    """Lowest floor first. There is one, unless deals or lengths are priced apart."""
    slots = {kind: imp.child(kind) for kind in MEDIA if imp.has_object(kind)}
    if not slots:
        raise imp.error("", "expected a banner, video, audio or native")
    buyers = _buyers(imp.child("pmp"), rates)
    offers: dict[float, list[str]] = defaultdict(list)
    for kind, slot in slots.items():
        player = slot if kind in TIMED else None
        asked = read_floors(imp, player, rates)
        paying: dict[float, list[str]] = defaultdict(list)
        for buyer, agreed in buyers:
            for lengths, floor in agreed.over(asked).bands(player):
                paying[floor].append(all_of(buyer, lengths))
        fits = media_filter(kind, slot)
        for floor, clauses in paying.items():
            offers[floor].append(all_of(fits, any_of(clauses)))
    busters = imp.lowered("iframebuster")
    shared = all_of(
        one_of("secure", [1] if imp.flag("secure") else []),
        any_of(["not exists(iframe_buster)", one_of("iframe_buster", busters) if busters else FALSE]),
    )
    imp.refuse_unread(_ABOUT_IMPRESSIONS)
    return {floor: all_of(any_of(offers[floor]), shared) for floor in sorted(offers)} or {0.0: FALSE}


def _buyers(market: Fields, rates: Mapping[str, float]) -> list[tuple[str, Floors]]:
    """An ad that belongs to a deal stays out of the open auction."""
    buyers = [] if market.flag("private_auction") else [("not exists(deal)", Floors())]
    for deal in market.children("deals"):
        member = all_of(
            one_of("deal", [deal.required("id")]),
            one_of("seat", deal.lowered("wseat")),
            one_of("domain_suffix", domains(deal, "wadomain")),
        )
        buyers.append((member, read_floors(deal, deal, rates)))
        deal.refuse_unread("at guar ext")
    market.refuse_unread("ext")
    return buyers
