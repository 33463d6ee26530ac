import csv
import random
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet
import pytest

from mirach_features import MemoryStore, Reader, event, events, feature, profile, request
from mirach_features.offline import output
from mirach_features.offline.backfill import Backfill
from mirach_features.offline.logs import Naming
from mirach_protocol.errors import InvalidInput
from tests.features.randoms import random_features, random_records, random_requests

NOW = 1_800_000_000  # 2027-01-15T08:00:00Z
FEATURES = [
    feature("spend", events.sum(event.number("price"))),
    feature("zip", events.latest(event.category("zip")) == "01234"),
]
REQUESTS = {"user": ["7"], "time": [NOW]}
CLEAN = """user,time,price,zip
7,2027-01-15T07:00:00Z,1.5,99
7,2027-01-15T07:59:59Z,2,01234
7,2027-01-15T08:00:00Z,50,99
"""


def saved(path, rows):
    names = list(dict.fromkeys(name for row in rows for name in row))
    if path.suffix == ".csv":
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, names)
            writer.writeheader()
            writer.writerows(rows)
    else:
        columns = {name: [row.get(name) for row in rows] for name in names}
        for name, values in columns.items():
            if any(isinstance(value, str) for value in values):
                columns[name] = [value if value is None else str(value) for value in values]
        columns["time"] = pa.array([datetime.fromtimestamp(time, UTC) for time in columns["time"]])
        pyarrow.parquet.write_table(pa.table(columns), path)
    return path


def flat(records, kind):
    chosen = [record for record in records if record.get("type", "event") == kind]
    extra = {
        "event": lambda each: {"id": each.get("id")},
        "profile": lambda each: {"clear": ",".join(each["clear"])},
    }
    return [
        {"user": each["user"], "time": each["time"], **extra[kind](each), **each["fields"]} for each in chosen
    ]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_online_and_offline_values_are_identical_and_the_future_stays_out(store, tmp_path, suffix):
    rng = random.Random(suffix)
    configs, records = random_features(rng, 400), random_records(rng, {"a": 1600, "b": 150, "17": 5})
    records = [record | {"id": None} if record.get("id", 1) % 2 == 0 else record for record in records]
    requests = random_requests(rng, records, 60)
    job = Backfill(
        configs,
        saved(
            tmp_path / f"requests{suffix}",
            [{"user": r["user"], "time": r["now"], **r["fields"]} for r in requests],
        ),
        saved(tmp_path / f"events{suffix}", flat(records, "event")),
        saved(tmp_path / f"profiles{suffix}", flat(records, "profile")),
    )
    offline, reader, written_until = job.values(), Reader(store, features=configs, timeout_s=5), 0
    for row, asked in enumerate(requests):
        # The store has been told nothing of the future, while the logs hold all of it.
        store.write(record for record in records if written_until <= record["time"] < asked["now"])
        online, written_until = reader.read(**asked), asked["now"]
        assert online.numbers.tobytes() == offline.numbers[row].tobytes()
        assert online.categories.tobytes() == offline.categories[row].tobytes()
        assert online.failures == offline.row(row).failures


def test_a_lifetime_lapses_offline_as_it_does_online():
    profiles = {"user": [1], "time": [NOW], "score": [5]}
    requests = {"user": [1.0, 1.0, 1.0, 2.0, None], "time": [NOW, NOW + 60, NOW + 61, NOW + 1, NOW + 1]}
    lapsing = [feature("score", profile.number("score", "60s"))]
    assert Backfill(lapsing, requests, profiles=profiles).table()["score"].to_pylist() == [
        None,
        5,
        None,
        None,
        None,
    ]
    del profiles["time"]
    timeless = [feature("score", profile.number("score"))]
    assert Backfill(timeless, requests, profiles=profiles).table()["score"].to_pylist() == [
        5,
        5,
        5,
        None,
        None,
    ]
    with pytest.raises(InvalidInput, match="profiles: unknown column 'time'"):
        Backfill(lapsing, requests, profiles=profiles)


def test_a_table_keeps_the_requests_and_names_the_versions():
    features = [feature("hour", request.number("hour") + 1), feature("ages", events.last(2, event.age))]
    job = Backfill(features, REQUESTS | {"hour": [3]}, {"user": [7], "time": [NOW - 4]})
    assert job.table().to_pylist() == [
        {"user": "7", "time": NOW, "request.hour": 3, "hour": 4, "ages": [4, None]}
    ]
    assert job.table().schema.metadata[b"mirach.feature.hour"].decode() == features[0].compile().version


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("\n", "\n\n") + ",,,\n  \n",
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.upper(),
        CLEAN.replace("50,99", '50,"9\n9"'),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("T", " ").replace("Z", "+00:00"),
        CLEAN.replace("2027-01-15T07:59:59Z", str(NOW - 1)),
        CLEAN.replace("\n7,", "\n7.0,"),
        CLEAN + CLEAN.partition("\n")[2],
    ],
)
def test_a_log_means_the_same_however_it_was_saved(tmp_path, text):
    (path := tmp_path / "events.csv").write_text(text, newline="")
    assert dict(Backfill(FEATURES, REQUESTS, path).values().row(0)) == {"spend": 3.5, "zip": 1}


def test_times_without_an_offset_need_a_zone(tmp_path):
    (path := tmp_path / "events.csv").write_text(CLEAN.replace("Z", ""))
    naive = {"user": [7], "time": [datetime(2027, 1, 15, 8, 30)], "price": [53.5], "zip": [1]}
    for source in (path, naive):
        with pytest.raises(InvalidInput, match=r"row 1: time: .* give the time zone"):
            Backfill(FEATURES, REQUESTS, source)
        assert (
            Backfill(FEATURES, REQUESTS, source, naming=Naming(time_zone="Europe/Paris")).values()["spend"]
            == 53.5
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("price", "prices"), "unknown column 'price'; did you mean 'prices'"),
        (CLEAN.replace("2027-01-15T07:59:59Z", "01/02/2027"), "row 2: time: expected a time"),
        (CLEAN.replace("\n7,2027-01-15T08", "\n,2027-01-15T08"), "row 3: user: expected"),
        (CLEAN.replace("zip", "price"), "two columns are named 'price'"),
        (CLEAN + "7,1\n", "Expected 4 columns, got 2"),
        (CLEAN.replace("01234", '"01234'), "row 2: zip: a quote is opened and never closed"),
        ("", "the file is empty"),
    ],
)
def test_a_bad_log_is_refused_with_its_place(tmp_path, text, message):
    (path := tmp_path / "events.csv").write_text(text)
    with pytest.raises(InvalidInput, match=f"events.csv: .*{message}"):
        Backfill(FEATURES, REQUESTS, path)


def test_empty_logs_give_empty_results(tmp_path):
    (path := tmp_path / "empty.csv").write_text("user,time,price,zip\n")
    assert Backfill(FEATURES, REQUESTS, path).values()["spend"].tolist() == [0]
    assert Backfill(FEATURES, path, path).table().num_rows == 0


@pytest.mark.parametrize(
    ("profiles", "message"),
    [
        ({"user": [7], "Updated At": [NOW + 5], "score": [1]}, "'Updated At' looks like it"),
        ({"user": [7], "timestamp": [NOW + 5], "score": [1]}, "'timestamp' looks like it"),
        (
            {"user": [7, 8, 7, 7], "day": [1, 1, 2, 3], "score": [1, 5, 1, 2]},
            "row 4: score: the user has another",
        ),
    ],
)
def test_profiles_whose_times_were_not_found_are_refused_since_they_would_leak(profiles, message):
    with pytest.raises(InvalidInput, match=message):
        Backfill([feature("score", profile.number("score"))], REQUESTS, profiles=profiles)


@pytest.mark.parametrize("other_time", ["2026-10-25 01:00:00", "2026-10-24T23:00:00Z"])
def test_nothing_leaks_in_the_hour_that_clocks_repeat(other_time):
    happened = {"user": [7, 7], "time": [other_time, "2026-10-25 02:10:00"]}  # perhaps the second 02:10
    asked = {"user": [7, 7], "time": ["2026-10-25 02:50:00", "2026-10-25 03:00:00"]}
    job = Backfill(
        [feature("count", events.count())], asked, happened, naming=Naming(time_zone="Europe/Paris")
    )
    assert job.values()["count"].tolist() == [1, 2]


def test_a_bad_time_among_local_ones_is_named():
    asked = {"user": [7, 7], "time": ["2026-10-25 02:50:00", "yesterday"]}
    with pytest.raises(InvalidInput, match=r"row 2: time: .*'yesterday'$"):
        Backfill([feature("now", request.time)], asked, naming=Naming(time_zone="UTC"))


def test_decimal_columns_keep_every_digit():
    happened = {"user": [Decimal(7)], "time": [Decimal(NOW - 1)], "ad": [Decimal(2**60 + 1)]}
    job = Backfill([feature("ad", events.latest(event.category("ad")))], REQUESTS, happened)
    assert job.values()["ad"].tolist() == [2**60 + 1]


def test_spaces_and_odd_names_mean_the_same_online_and_offline(tmp_path):
    features = [feature("query", profile.category("query")), feature("city", profile.category("home city"))]
    records = [
        {"time": NOW - 2, "fields": {"query": "shoes ", "home city": "Lyon"}, "clear": []},
        {"time": NOW - 1, "fields": {}, "clear": ["home city"]},
    ]
    records, store = [each | {"type": "profile", "user": "nan"} for each in records], MemoryStore()
    store.write(records)
    path = saved(tmp_path / "profiles.csv", flat(records, "profile"))
    offline = Backfill(features, {"user": ["nan"], "time": [NOW]}, profiles=path).values().row(0)
    assert dict(offline) == dict(Reader(store, features=features).read("nan", now=NOW))
    assert offline["query"] is not None and offline["city"] is None


def test_no_column_of_a_csv_file_replaces_another(tmp_path):
    features = [feature("ages", events.last(2, event.age)), feature("ages.1", events.count())]
    with pytest.raises(InvalidInput, match=r"two columns would be named 'ages\.1'"):
        output.write(Backfill(features, REQUESTS, REQUESTS), tmp_path / "out.csv")
