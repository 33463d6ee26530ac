"""A bid request to a search request."""

import math
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Any

from mirach_protocol.adapters import spellings
from mirach_protocol.adapters.clauses import all_of, known_and_none_of, none_of, one_of
from mirach_protocol.adapters.fields import Fields
from mirach_protocol.adapters.openrtb.categories import Tree, category_filter
from mirach_protocol.adapters.openrtb.facts import impression_facts, request_facts, time_zone_of
from mirach_protocol.adapters.openrtb.impressions import filters_by_floor
from mirach_protocol.adapters.openrtb.privacy import signals
from mirach_protocol.adapters.vocabulary import CONTEXTUAL
from mirach_protocol.errors import InvalidInput, InvalidRequest, shown
from mirach_protocol.limits import MAX_PATHS
from mirach_protocol.scalars import time_text, to_time_us
from mirach_protocol.shapes import to_shape

_ABOUT_AUCTIONS = "id test at tmax allimps source ext"
_JAVASCRIPT_BANNER = 3
_NO_LANGUAGE = "xx"  # a creative without words


def from_openrtb(
    bid_request: object,
    request: Mapping[str, Any],
    declared: Collection[str],
    *,
    currency: str = "USD",
    rates: Mapping[str, float] | None = None,
    consent: bool = False,
    contextual: Collection[str] = (),
    taxonomies: Mapping[int | str, Tree] | None = None,
    ignore: Collection[str] = (),
) -> dict[str, Any]:
    """`request`, completed with the bid request's facts and a path for each impression.

    `bid_request` is a dict or JSON text, and `declared` names the index's attributes. `rates` gives what one
    unit of each other currency is worth in `currency`. Raises InvalidRequest rather than drop a restriction.
    """
    try:
        if request.get("paths"):
            raise InvalidInput("paths: leave these out of the request; each impression becomes one")
        bid = Fields(bid_request, ignored={name.lower() for name in ignore})
        own = to_shape(request.get("attributes") or {}, dict[str, Any])
        withheld = list(to_shape(request.get("withheld") or (), tuple[str, ...]))
        if signals(bid, consent):
            withheld += [name for name in declared if name not in CONTEXTUAL and name not in contextual]
            if isinstance(user := request.get("user"), Mapping):  # even if the index has nothing to withhold
                features = to_shape(user.get("features") or {}, dict[str, Any])
                kept = {name: features[name] for name in (*CONTEXTUAL, *contextual) if name in features}
                request = {**request, "user": {"features": kept}}
        usable = set(declared).difference(withheld)
        facts = {name: held for name, held in request_facts(bid, _year(request)).items() if name in usable}
        facts |= {name: held for name, held in own.items() if held is not None and name not in withheld}
        restrictions = _restrictions(bid, taxonomies or {})
        paths = _paths(bid, restrictions, _rates(bid, currency, rates or {}), usable.difference(facts))
        bid.refuse_unread(_ABOUT_AUCTIONS)
        optional = {
            "withheld": list(dict.fromkeys(withheld)),
            "time_zone": request.get("time_zone") or time_zone_of(bid),
        }
    except InvalidInput as error:
        raise InvalidRequest(str(error)) from None
    return {
        **request,
        "attributes": facts,
        **{name: one for name, one in optional.items() if one},
        "paths": paths,
    }


def privacy_signals(bid_request: object, *, consent: bool = False, ignore: Collection[str] = ()) -> list[str]:
    """Why personal facts may not be used, such as ['coppa']. Ask before choosing the user's vectors."""
    try:
        return signals(Fields(bid_request, ignored={name.lower() for name in ignore}), consent)
    except InvalidInput as error:
        raise InvalidRequest(str(error)) from None


def _year(request: Mapping[str, Any]) -> int:
    now = request.get("now")
    return datetime.now(UTC).year if now is None else int(time_text(to_time_us(now, "now"))[:4])


def _rates(bid: Fields, currency: str, given: Mapping[str, float]) -> dict[str, float]:
    rates = {code.upper(): rate for code, rate in to_shape(given, dict[str, float]).items()}
    rates[currency.upper()] = 1.0
    for code, rate in rates.items():
        if not 0 < rate < math.inf:
            raise InvalidInput(f"rates.{code}: expected a number above 0, got {shown(rate)}")
    accepted = [code.upper() for code in bid.texts("cur")]
    if accepted and rates.keys().isdisjoint(accepted):
        raise bid.error(
            "cur", f"bids must be in {shown(accepted)}, not the index's {currency}; give one a rate"
        )
    return rates


def _restrictions(bid: Fields, taxonomies: Mapping[int | str, Tree]) -> str:
    languages = spellings.language_tags(bid, "wlang", "wlangb")
    return all_of(
        category_filter(bid, taxonomies),
        known_and_none_of("domain_suffix", spellings.domains(bid, "badv")),
        none_of("advertised_app", spellings.app_ids(bid, "bapp")),
        one_of("seat", bid.lowered("wseat")),
        known_and_none_of("seat", bid.lowered("bseat")),
        one_of("creative_language", [*languages, _NO_LANGUAGE] if languages else []),
        none_of("banner_type", [_JAVASCRIPT_BANNER] if bid.child("device").flag("js") is False else []),
    )


def _paths(bid: Fields, restrictions: str, rates: Mapping[str, float], wanted: set[str]) -> dict[str, Any]:
    paths: dict[str, Any] = {}
    for imp in bid.children("imp"):
        shared: dict[str, Any] = {}
        if facts := {name: held for name, held in impression_facts(imp).items() if name in wanted}:
            shared["attributes"] = facts
        if shown_at_ms := imp.amount("dt"):
            shared["now"] = shown_at_ms / 1000
        for at, (floor, clause) in enumerate(filters_by_floor(imp, rates).items()):
            name = f"{imp.required('id')}@{floor!r}" if at else imp.required("id")
            if name in paths:
                raise imp.error("id", f"{shown(name)} is given twice")
            if len(paths) == MAX_PATHS:
                raise imp.error(
                    "", f"too many impressions and distinct floors; the limit is {MAX_PATHS} paths"
                )
            paths[name] = {"filter": all_of(clause, restrictions), "floor": floor, **shared}
    if not paths:
        raise bid.error("imp", "is required")
    return paths
