import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest

from mirach.cli._inputs import Problems
from mirach.cli._logs import read_logs
from mirach_model.bundle import load_model
from tests.model.bundles import ADS, LOGS
from tests.services.process import free_ports

ROOT = Path(__file__).parents[2]
SMALL = "--dim 8 --hidden 8 --epochs 1 --device cpu"


def write_csv(name, columns, **dialect):
    with open(name, "w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, **dialect).writerows([list(columns), *zip(*columns.values(), strict=True)])


@pytest.fixture
def files(mirach):
    write_csv("events.csv", LOGS.events)
    Path("ads.jsonl").write_text("\n".join(map(json.dumps, ADS)))


def test_the_manuals_commands(mirach):
    shutil.copytree(ROOT / "examples/model", ".", dirs_exist_ok=True)
    [block] = re.findall(
        r"```sh\ncd examples/model\n(.*?)```", (ROOT / "docs/model.md").read_text(), re.DOTALL
    )
    trained, evaluated, searched = (
        mirach(
            line.removeprefix("mirach ")
            + " --epochs 2" * ("train" in line)
            + " --json" * ("train" not in line)
        )
        for line in block.splitlines()
        if not line.startswith("mirach serve")
    )
    assert [each.exit_code for each in (trained, evaluated, searched)] == [0, 0, 0]
    name, rankings = load_model("ranker").name, json.loads(evaluated.stdout)["rankings"]
    assert f"wrote {name} to ranker" in trained.stdout
    assert [each["name"].split(",")[0] for each in rankings] == [name, "dot product", "popularity"]
    assert [each["flops_per_pair"] for each in rankings] == [1567, 129, 0]
    assert [len(json.loads(line)["ids"]) for line in searched.stdout.splitlines()] == [3, 3]


def test_every_form_of_the_files_gives_one_model(mirach, files):
    columns = {name: [ad["features"][name] for ad in ADS] for name in ADS[0]["features"]}
    columns |= {"id": [ad["id"] for ad in ADS], "bid": [2] * len(ADS)}
    write_csv("ads.csv", columns | {"tags": list(map(json.dumps, columns["tags"]))}, delimiter=";")
    tables = {"events": pa.table(LOGS.events), "flat": pa.table(columns), "ads": pa.Table.from_pylist(ADS)}
    for name, table in tables.items():
        pyarrow.parquet.write_table(table, f"{name}.parquet")
    names = set()
    for events, ads in [
        ("csv", "ads.jsonl"),
        ("csv", "ads.csv"),
        ("parquet", "ads.parquet"),
        ("csv", "flat.parquet"),
    ]:
        result = mirach(f"train --events events.{events} --ads {ads} --out model --overwrite {SMALL}")
        assert result.exit_code == 0, result.stderr
        assert "price (number), tags (category), title (text), topic (category)" in result.stderr
        names.add(load_model("model").name)
    assert len(names) == 1


def test_an_ad_table_may_name_its_ids_as_the_log_does(mirach):
    columns = {"Ad ID" if name == "ad" else name: column[:40] for name, column in LOGS.events.items()}
    write_csv("events.csv", columns | {"action": ["click"] * 40})
    write_csv("ads.csv", {"Ad ID": list(LOGS.ads), "topic": [each["topic"] for each in LOGS.ads.values()]})
    files = "--events events.csv --ads ads.csv"
    trained = mirach(f"train {files} --ad-column 'Ad ID' --out model {SMALL}")
    assert "Ad features: topic (category).\n" in trained.stderr
    evaluated = mirach(f"evaluate {files} --model model --no-dot-product")
    assert float(re.search(r"2 held-out clicks, 60 ads; recalls are ±(0.\d+)", evaluated.stdout)[1]) > 0.3


def test_an_ad_has_its_newest_features(mirach, capsys):
    records = [
        {"id": 1, "version": 2, "features": {"a": "new"}},
        {"id": 1, "version": 1, "features": {"a": "old"}},
        {"id": 1, "version": 3, "deleted": True},
        {"type": "campaign", "id": 2, "targeting": "true"},
        {"id": 3, "features": {"a": {"b": 1}}},
        {"id": 4, "featurs": {}},
    ]
    Path("ads.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert read_logs(Path("events.csv"), [Path("ads.jsonl")], None, None, Problems()).ads == {1: {"a": "new"}}
    assert re.findall(r"ads.jsonl:(\d): (\w+)", capsys.readouterr().err) == [
        ("5", "features"),
        ("6", "unknown"),
    ]


def test_refusals_come_before_any_work(mirach, files):
    for arguments, cause in [
        ("--out .", "is not a model bundle"),
        ("--out events.csv --overwrite", "is not a model bundle"),
        ("--out events.csv/model", "events.csv"),
        ("--out model --name Big", "cannot name a model"),
        ("--out model --dropout 1.5", "dropout: expected float <= 0.9"),
        ("--out model --text-encoder .", "needs ads with text"),
    ]:
        result = mirach(f"train --events events.csv {arguments}")
        assert result.exit_code == 1 and cause in result.stderr and "Epoch" not in result.stderr
    assert sorted(os.listdir()) == ["ads.jsonl", "events.csv"]


def test_the_report_stands_alone_and_keeps_text_as_text(mirach, files):
    shutil.copy("events.csv", odd := "<img src=x>&.csv")
    assert mirach(f"train --events events.csv --out model {SMALL}").exit_code == 0
    result = mirach(f"evaluate --model model --events '{odd}' --no-dot-product --report report.html")
    assert result.exit_code == 0 and "recall@100" in result.stdout
    page = Path("report.html").read_text()
    assert "&lt;img src=x&gt;&amp;.csv" in page and odd not in page
    assert re.findall(r'(?:src|href)="(\w+:[^;]*)', page) == ["data:image/svg+xml"] * 3
    assert (
        "takes an .html file"
        in mirach("evaluate --model model --events events.csv --report events.csv").stderr
    )
    write_csv("old.csv", {name: column[:200] for name, column in LOGS.events.items()})
    assert "no clicks that were held out" in mirach("evaluate --model model --events old.csv").stderr


def test_two_processes_train_one_model(mirach, files):
    [port] = free_ports(1)
    launch = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    command = f"{launch} -m mirach train --events events.csv --ads ads.jsonl --out model {SMALL} --epochs 3"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run([sys.executable, *command.split()], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("wrote") == 1 and done.stderr.count("Epoch 1:") == 1
    first, *_, last = load_model("model").description.training["epochs"]
    assert last["training_loss"] < first["training_loss"] and not Path("model.checkpoint").exists()
