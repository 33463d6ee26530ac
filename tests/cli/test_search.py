import gzip
import json
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from mirach_features.offline.tables import Table

SEARCH = "search --index index.yaml --ads ads.jsonl requests.jsonl"


def ids_in(result):
    return [json.loads(line).get("ids") for line in result.stdout.splitlines()]


def test_json_and_tables(mirach):
    result = mirach(f"{SEARCH} --json")
    assert (result.exit_code, result.stderr, ids_in(result)) == (0, "", [[1, 2, 3], [4, 2]])
    assert (
        "requests.jsonl:2: 2 of 2 eligible\n  rank  ad         score\n     1   4       59.5459"
        in mirach(SEARCH).stdout
    )


def test_requests_on_standard_input(mirach):
    command = [sys.executable, "-m", "mirach", *SEARCH.replace("requests.jsonl", "- --json").split()]
    result = subprocess.run(command, input=Path("requests.jsonl").read_text(), capture_output=True, text=True)
    assert ids_in(result) == [[1, 2, 3], [4, 2]]


def objects(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n\n" + text.replace("\n", "\n  \n").rstrip(),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", ",\n"),
        lambda text: text.replace("\n", "\n\ufeff"),
        lambda text: text.replace(', "', ',\n  "'),
        lambda text: text.replace(": [", ": [\n"),
        lambda text: text.replace("\n", " "),
        lambda text: json.dumps(objects(text)),
        lambda text: json.dumps(objects(text), indent=2),
        lambda text: "\n".join(json.dumps(each, indent=2) for each in objects(text)),
    ],
)
def test_files_as_people_save_them(mirach, resave):
    clean = mirach(f"{SEARCH} --json").stdout
    for file in map(Path, ("ads.jsonl", "requests.jsonl")):
        file.write_bytes(resave(file.read_text()).encode())
    Path("index.yaml").write_bytes(b"\xef\xbb\xbf" + Path("index.yaml").read_bytes().replace(b"\n", b"\r\n"))
    result = mirach(f"{SEARCH} --json")
    assert (result.exit_code, result.stdout) == (0, clean)


FEATURE = "apiVersion: mirach.dev/v1alpha1\nkind: Feature\nspec: {index: ads}\n"


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode("utf-16"),
        lambda text: f"---\nkind: Namespace\n---\n# none\n---\n{text}---\n{FEATURE}".encode(),
        lambda text: yaml.dump(
            {"kind": "List", "items": [*yaml.safe_load_all(f"{FEATURE}---\n{text}")]}
        ).encode(),
        lambda text: json.dumps(yaml.safe_load(text), indent=2).encode(),
        lambda text: (
            text.replace("country: string", "country: &text String").replace("string", "*text").encode()
        ),
    ],
)
def test_specs_as_people_save_them(mirach, resave):
    Path("index.yaml").write_bytes(resave(Path("index.yaml").read_text()))
    assert ids_in(mirach(f"{SEARCH} --json")) == [[1, 2, 3], [4, 2]]


@pytest.mark.parametrize("file", ["ads.jsonl", "requests.jsonl"])
@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_a_file_that_is_not_utf8_gets_one_message(mirach, file, resave):
    Path(file).write_bytes(resave(Path(file).read_text()))
    result = mirach(SEARCH)
    assert (result.exit_code, result.stderr) == (
        1,
        f"{file}:1: not UTF-8 text; save the file as UTF-8, uncompressed\n",
    )


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("user,time\nu1,1\n".encode("utf-16"), "not UTF-8 text"),
        ("user,time\nu1,1\n".encode("utf-16-le"), "not UTF-8 text"),
        (b'{"user": "u1", "time": 1}\n', "this is JSON; a log is CSV or Parquet"),
        (b"\nClicks in May\nuser,time\nu1,1\n", "the header is line 2, 'Clicks in May'"),
    ],
)
def test_a_log_that_is_not_plain_csv_says_why(data, cause, tmp_path):
    (tmp_path / "log.csv").write_bytes(data)
    with pytest.raises(ValueError, match=cause):
        Table(tmp_path / "log.csv", "events")


def test_no_requests_and_an_unused_store_are_told(mirach):
    assert "--redis need a model" in mirach(f"{SEARCH} --redis redis://127.0.0.1:1").stderr
    Path("requests.jsonl").write_text("\n")
    assert mirach(SEARCH).stderr == "requests.jsonl: has no requests\n"


def test_bad_lines_are_reported_and_the_rest_is_processed(mirach):
    bad = [
        b'{"id": 7, "targeting": "contry in [US]", "embedding": [1, 0, 0, 0]}',
        b'{"id": 8, "targeting": ',
        b'{"id": 9, "targeting": "country in [\'\xd6\']", "embedding": [1, 0, 0, 0]}',
        b'{"id": 3, "paused": true, "targeting": "true", "embedding": [NaN, 0, 0, 0]}',
        b"[" * 100_000,
    ]
    Path("ads.jsonl").write_bytes(Path("ads.jsonl").read_bytes() + b"\n" + b"\n".join(bad))
    Path("requests.jsonl").write_text('{"k": 0}\n' + Path("requests.jsonl").read_text())
    result = mirach(f"{SEARCH} --json")
    assert (result.exit_code, ids_in(result)) == (1, [None, [1, 2], [4, 2]])
    assert result.stderr.splitlines() == [
        "ads.jsonl:7: targeting, column 1: unknown attribute 'contry'; did you mean 'country'?",
        "ads.jsonl:8: not valid JSON: column 23: expecting value",
        "ads.jsonl:9: targeting, column 14: not valid Unicode",
        "ads.jsonl:10: embedding: holds NaN, infinity or a number beyond float32",
        "ads.jsonl:11: nested too deeply; the limit is 500 levels; the rest of its line is skipped",
        "requests.jsonl:1: k: expected 1 to 16,384, got 0",
    ]


def test_parquet(mirach):
    columns = {
        "id": [10, 11],
        "targeting": ["age in [30..]", "oops"],
        "embedding": [[1.0, 1.0, 1.0, 1.0]] * 2,
    }
    pq.write_table(pa.table(columns), "more.parquet")
    result = mirach(f"{SEARCH} --ads more.parquet --json")
    assert (result.exit_code, ids_in(result)) == (1, [[10, 1, 2], [4, 2]])
    assert result.stderr.startswith("more.parquet:2: targeting, column 5")
    Path("more.parquet").write_bytes(Path("more.parquet").read_bytes()[:-20])
    assert mirach(f"{SEARCH} --ads more.parquet").stderr.startswith("Error: more.parquet: ")


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("dim: 4", "dimm: 4", "index.yaml: spec: unknown field 'dimm'; did you mean 'dim'?"),
        ("    age: integer", "\tage: integer", "index.yaml:9: found character '\\t'"),
        ("    age: integer", "    country: integer", "index.yaml:9: 'country' is given twice"),
        ("kind: ", "kind:\xa0", "replace its no-break spaces"),
        ("apiVersion", "kind: RetrievalIndex\n---\napiVersion", "expected one RetrievalIndex, found 2"),
        ("RetrievalIndex", "Index", "index.yaml: kind: expected 'RetrievalIndex', got 'Index'"),
    ],
)
def test_a_bad_spec_names_its_place(mirach, old, new, error):
    Path("index.yaml").write_text(Path("index.yaml").read_text().replace(old, new))
    result = mirach(SEARCH)
    assert (result.exit_code, error in result.stderr) == (1, True), result.stderr


def test_explain(mirach):
    line = SEARCH.replace("search", "explain 1")
    assert (
        "campaign 5's targeting needs `country not in [CA]`, and the user has country = CA"
        in mirach(line).stdout
    )
    assert [each["reason"] for each in objects(mirach(f"{line} --json").stdout)] == ["served", "targeting"]
