import json
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet
import pytest
from click.testing import CliRunner

from mirach.cli import main
from mirach_protocol.kafka import Cluster
from tests.services.process import HOST, free_ports, wait_until

EXAMPLES = Path(__file__).parents[2] / "examples" / "features"
LOGS = "--events events.csv --profiles profiles.csv"
READ = "read u1 --now 2027-01-01T20:00:00Z --field country=US"


@pytest.fixture
def run(tmp_path, monkeypatch, redis_url):
    monkeypatch.chdir(shutil.copytree(EXAMPLES, tmp_path / "example"))
    monkeypatch.setenv("MIRACH_REDIS", redis_url)

    def invoke(line, status=0):
        result = CliRunner().invoke(main, ["features", *line.split()], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


def test_the_example_goes_from_check_to_serving_and_training_data(run):
    assert run("check features.py --samples samples.jsonl --out configs").stdout.count("ok ") == 8
    assert run("deploy configs --samples samples.jsonl").stdout.count("deployed ") == 8
    assert run("deploy features.py --only ctr_7d").stdout.split()[:2] == ["unchanged", "ctr_7d"]
    assert run("plan").stdout.splitlines()[-1] == run("plan features.py").stdout.splitlines()[-1]
    run(f"load {LOGS}")
    online = json.loads(run(READ).stdout)["values"]
    run(f"backfill --requests requests.csv {LOGS} --out train.parquet")
    offline = pyarrow.parquet.read_table("train.parquet").to_pylist()[-1]
    assert online.items() <= offline.items() and online["recent_ads"] == [17, None, None]
    run("pin ranker ctr_7d recent_ads")
    run(f"backfill --model ranker --requests requests.csv {LOGS} --out train.csv")
    assert Path("train.csv").read_text().splitlines()[-1].endswith('"0",1,17,,')
    run("delete-user u1")
    assert json.loads(run(READ).stdout)["missing"] == {"ctr_7d": "no value", "cohort": "no value"}


def test_faults_are_reported_with_their_lines_while_the_rest_goes_live(run):
    run("deploy features.py")
    old = run("list spend").stdout.splitlines()[1].split()[1]
    run("pin ranker spend")
    text = Path("features.py").read_text()
    Path("features.py").write_text(
        text.replace('"14d"', '"7d"').replace("last(3", "last(0").replace('"age"', '"aeg"')
    )
    result = run("deploy features.py --samples samples.jsonl", status=1)
    assert result.stdout.count("deployed ") == 1 and result.stdout.count("unchanged ") == 5
    assert [line.split(": ")[1] for line in result.stderr.splitlines()] == ["recent_ads", "cohort"]
    assert result.stderr.startswith("features.py:32: ") and f"ranker@{old}" in run("list").stdout
    assert run("rollback spend").stdout == f"spend is now at {old}\n"
    assert "pinned by ranker" in run("remove spend", status=1).stderr
    run("unpin ranker")
    run("remove spend")
    assert len(run("list --json").stdout.splitlines()) == 7


def test_mistakes_get_a_message_and_lose_nothing(run, monkeypatch):
    backfill = "backfill features.py --requests requests.csv"
    assert "events.csv: expected features in a .py file" in run("check events.csv", status=1).stderr
    assert "would overwrite" in run(f"{backfill} {LOGS} --out events.csv", status=2).stderr
    assert "no log of events" in run(f"{backfill} --out x.csv", status=1).stderr
    Path("events.csv").write_text(Path("events.csv").read_text().replace("24.5", "$24.5"))
    failure, cause = run(f"{backfill} {LOGS} --out x.csv", status=1).stderr.splitlines()
    assert failure.startswith("spend: failed in 1 of") and cause.startswith(
        "events.csv: row 4: price: '$24.5'"
    )
    assert "refused" in run(f"list --redis redis://{HOST}:{free_ports(1)[0]}", status=1).stderr
    monkeypatch.delenv("MIRACH_REDIS")
    assert "--redis URL" in run("list", status=2).stderr


def test_profiles_without_times_are_loaded_as_of_now(run):
    Path("age.py").write_text("from mirach_features import *\nfeature('age', profile.number('age', '1h'))")
    run("deploy age.py")
    for age in (30, 20, 40, 10):
        Path("ages.csv").write_text(f"user,age\nu1,{age}\n")
        run("load --profiles ages.csv")
        assert json.loads(run("read u1").stdout)["values"] == {"age": age}


def test_the_feed_runs_until_it_is_told_to_stop(run, kafka):
    topic, producer = kafka.create_topic(), Cluster(kafka.address).producer()
    lines = Path("samples.jsonl").read_text().splitlines()
    for line in sorted(lines, key=lambda line: '"click"' in line):  # the test waits for that
        producer.produce(topic, line)
    producer.flush(30)
    run("deploy features.py")
    arguments = ["features", "feed", "--kafka", kafka.address, "--topic", topic, "--group", topic]
    with subprocess.Popen(
        [sys.executable, "-m", "mirach", *arguments], stdout=subprocess.PIPE, text=True
    ) as feed:
        try:
            wait_until(lambda: json.loads(run(READ).stdout)["values"]["ctr_7d"] == 1, 120)
        finally:
            feed.terminate()
        assert feed.communicate()[0] == "stored 6 records, rejected 1\n" and feed.returncode == 0


def test_loading_profiles_without_times_brings_back_no_deleted_user(run):
    Path("age.py").write_text("from mirach_features import *\nfeature('age', profile.number('age'))")
    Path("ages.csv").write_text("user,age\nu1,30\nu2,40\n")
    run("deploy age.py")
    run("delete-user u1")
    assert "user 'u1': was deleted" in run("load --profiles ages.csv", status=1).stderr
    assert [json.loads(run(f"read {user}").stdout)["values"]["age"] for user in ("u1", "u2")] == [None, 40]


def test_load_finds_columns_as_a_backfill_does(run):
    run("deploy features.py")
    for path in map(Path, ("events.csv", "profiles.csv")):
        header, rest = path.read_text().split("\n", 1)
        path.write_text(f"{header.title()}\n{rest}")
    run(f"load {LOGS}")
    assert json.loads(run(READ).stdout)["missing"] == {}


def test_text_in_a_number_is_reported_even_if_it_is_only_tested(run):
    Path("dear.py").write_text(
        "from mirach_features import *\nfeature('dear', events.where(event.number('price') > 20).count())"
    )
    Path("events.csv").write_text(Path("events.csv").read_text().replace("24.5", '"24,5"'))
    run("deploy dear.py")
    for line in ("load", "backfill --requests requests.csv --out x.csv"):
        assert "row 4: price: '24,5'" in run(f"{line} --events events.csv", status=1).stderr


def test_a_feature_that_is_asked_for_by_name_shows_the_fault_of_its_file(run):
    Path("broken.py").write_text("1 / 0")
    assert "broken.py:1: ZeroDivisionError" in run("check . --only new", status=1).stderr
