"""A small read against Feast's, and the rates at which the store is filled and training data is made."""

from benchmarks.features import peers
from benchmarks.features.serving import Case
from benchmarks.features.timing import latencies_ms, seconds
from benchmarks.report import Report
from mirach_features import Reader, Store, feature, profile
from mirach_features.offline.backfill import Backfill

_NAMES = [f"n{number}" for number in range(50)]


def run(report: Report, case: Case, store: Store, port: int) -> str:
    """Feast serves values that were computed beforehand, so the like-for-like read is of 50 stored values."""
    profiles = [record for record in case.records if record.get("type") == "profile"]
    stored = Reader(store, features=[feature(name, profile.number(name)) for name in _NAMES], timeout_s=5)
    computed = Reader(store, features=case.configs[:50], timeout_s=5)
    expected = {name: profiles[0]["fields"][name] for name in _NAMES}
    assert stored.read(**case.requests[0]).to_dict() == expected
    stored_ms, p99 = latencies_ms(lambda asked: stored.read(**asked).to_dict(), case.requests, case.repeats)
    report.note("50 stored values, as a dict, p50 / p99", f"{stored_ms:.3f} / {p99:.3f} ms")
    computed_ms, p99 = latencies_ms(
        lambda asked: computed.read(**asked).to_dict(), case.requests, case.repeats
    )
    report.note("50 of the varied features, as a dict, p50 / p99", f"{computed_ms:.3f} / {p99:.3f} ms")
    headline = f"50 features in {stored_ms:.3f} ms"
    if case.has_peers:
        job = {"port": port, "names": _NAMES, "profiles": profiles, "repeats": case.repeats}
        feast = peers.run("feast_read", job)
        assert feast["values"] == expected
        report.at_least(
            f"stored values against Feast's ({feast['p50_ms']:.3f} ms)", feast["p50_ms"] / stored_ms, 2, "x"
        )
        report.note(
            "the varied features, computed on the spot, against that",
            f"{feast['p50_ms'] / computed_ms:.2f} x",
        )
        headline += f", {feast['p50_ms'] / stored_ms:.1f}x Feast"
    _report_rates(report, case, store)
    return headline


def _report_rates(report: Report, case: Case, store: Store) -> None:
    def columns(records: list[dict]) -> dict[str, list]:
        rows = [{"user": each["user"], "time": each["time"], **each["fields"]} for each in records]
        return {name: [row[name] for row in rows] for name in rows[0]}

    happened = [record for record in case.records if "type" not in record]
    events, profiles = columns(happened), columns([record for record in case.records if "type" in record])
    backfill_s = seconds(lambda: Backfill(case.configs[:50], events, events, profiles).values())
    report.note(
        "backfill of 50 varied features, a row for each event", f"{len(happened) / backfill_s:,.0f} rows/s"
    )
    spread = [record | {"user": f"new{number}"} for number, record in enumerate(happened)]
    write_s = seconds(lambda: store.write(spread))
    report.note("writes, each to a new user", f"{len(spread) / write_s:,.0f} events/s")
    rounds = [
        [happened[0] | {"user": asked["user"], "id": f"e{at}"} for asked in case.requests] for at in range(50)
    ]
    write_s = seconds(lambda: list(map(store.write, rounds)))
    report.note("writes, each to a full history", f"{sum(map(len, rounds)) / write_s:,.0f} events/s")
