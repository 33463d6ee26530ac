"""Loads a scenario, answers a few requests, retargets an ad, and times the engine."""

import statistics
import time
from collections.abc import Callable, Iterable
from textwrap import shorten

from mirach.demo.scenario import Json, Scenario
from mirach.index import Index

_SHOWN_ADS = 4


def tour(scenario: Scenario, index: Index, ad_ids: Iterable[int], say: Callable[[str], None]) -> None:
    say(f"Loading {scenario.summary}, on the {index.stats().backend} backend.")
    if rejected := index.apply(map(scenario.record, ad_ids)).rejected:
        raise ValueError(rejected[0].reason)

    def show(request: Json) -> list[int]:
        reply = index.search(request | {"k": _SHOWN_ADS})
        say(f"{reply.eligible:,} ads are eligible. The best:")
        say(f"{'ad':>8}  {'eCPM':>7}  {'title':<28}  targeting")
        for ad, ecpm in zip(reply.ids, reply.scores, strict=True):
            title, targeting = shorten(scenario.title(ad), 28), shorten(scenario.record(ad)["targeting"], 110)
            say(f"{ad:>8}  {ecpm:>7.2f}  {title:<28}  {targeting}")
        return reply.ids

    for request in scenario.shown:
        say(f"\nUser: {_describe(request['attributes'])}")
        served = show(request)
    if served:
        targeting = f"age in [{request['attributes']['age'] + 1}..]"
        say(
            f"\nThe advertiser changes the targeting of ad {served[0]} to `{targeting}`. The same user again:"
        )
        index.apply([scenario.record(served[0]) | {"targeting": targeting}])
        show(request)
        say(f"Why not ad {served[0]}? Because {index.explain(served[0], request).message}.")

    seconds, eligible = [], 0
    for request in scenario.timed:
        start = time.perf_counter()
        eligible += index.search(request).eligible
        seconds.append(time.perf_counter() - start)
    say(
        f"\n{len(seconds):,} users, one at a time, for the top {request['k']}:"
        f" {1000 * statistics.median(seconds):.2f} ms each at the median,"
        f" {len(index) * len(seconds) / sum(seconds):,.0f} ads/s matched,"
        f" {eligible / sum(seconds):,.0f} eligible ads/s scored."
    )


def _describe(attributes: Json) -> str:
    def text(value: object) -> str:
        parts = (
            list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else [value]
        )
        return " ".join(map(str, parts))

    return ", ".join(f"{name} {text(value)}" for name, value in attributes.items())
