"""Builds the CPU image without torch, and times a node's first start in it. It needs root, and minutes."""

import json
import time

from benchmarks.report import Report
from mirach import Index
from mirach.precompiled.levels import LEVELS
from tests.services.buildah import ROOT, Image

# It runs inside the image, and prints its user, the seconds until the node is ready, and the node's answers.
_FIRST_START = """
import json, os, subprocess, time
from mirach import Client

start = time.monotonic()
node = subprocess.Popen("mirach serve --index index.yaml --ads ads.jsonl --drain-delay 0".split())
with Client("127.0.0.1:7400") as client:
    replies = client.search_many([json.loads(line) for line in open("requests.jsonl")])
print(json.dumps([os.getuid(), time.monotonic() - start, [reply.ids for reply in replies]]))
node.terminate()
node.wait()
"""


def run(report: Report, smoke: bool, seed: int) -> str:
    start = time.monotonic()
    with Image(EXTRAS="kafka,redis,telemetry,operator") as image:
        report.section("The CPU image, without torch")
        report.note(f"Building, for {len(LEVELS)} levels of processor", f"{time.monotonic() - start:.0f} s")
        size = sum(path.lstat().st_size for path in image.root.rglob("*"))
        report.note("Size, unpacked", f"{size / 1e6:,.0f} MB")
        image.run("mirach", "operator", "crds")
        first_s = _first_start_s(image)
        report.at_most("From `mirach serve` to its first answer, in a new container", first_s, 3, "s")
        report.note("The same, compiling for itself", f"{_first_start_s(image, MIRACH_PRECOMPILED=''):.1f} s")
    return f"A node in a new container answers after {first_s:.1f} s."


def _first_start_s(image: Image, **variables: str) -> float:
    user, seconds, answers = json.loads(image.run("python", "-c", _FIRST_START, **variables))
    index = Index.from_file(ROOT / "examples/index.yaml", backend="reference")
    index.apply(_lines("ads.jsonl"))
    if user == 0 or answers != [index.search(request).ids for request in _lines("requests.jsonl")]:
        raise AssertionError(f"user {user} answered {answers}")
    return seconds


def _lines(name: str) -> list[dict]:
    return [json.loads(line) for line in (ROOT / "examples" / name).read_text().splitlines()]
