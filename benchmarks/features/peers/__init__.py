"""Runs a peer's script in a virtual environment of its own, since Feast holds other packages back.

A script reads its job as JSON on standard input, and prints its result as the last line.
"""

import json
import subprocess
import sys
from pathlib import Path

import msgspec

from mirach_features import Plan, category_of
from tests.services.process import installed

_PACKAGES = ["apache-hamilton==1.90.0", "feast[redis]==0.69.0"]
_INSTALL = """
import subprocess, sys, venv
venv.create(sys.argv[1], with_pip=True)
subprocess.run([f"{sys.argv[1]}/bin/pip", "install", "--quiet", *sys.argv[2:]], check=True)
"""


def run(script: str, job: dict) -> dict:
    name = "feature-peers-" + "-".join(package.partition("==")[2] for package in _PACKAGES)
    folder = installed(name, lambda folder: [sys.executable, "-c", _INSTALL, folder, *_PACKAGES])
    command = [folder / "bin" / "python", "-E", Path(__file__).with_name(f"{script}.py")]
    output = subprocess.run(
        command, input=json.dumps(job), stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    return json.loads(output.splitlines()[-1])


def hamilton_job(plan: Plan, records: list[dict], requests: list[dict]) -> dict:
    """The plan's own graph, sharing included, and each user's data already decoded and sorted."""
    nodes = [
        msgspec.to_builtins(step.node) | {"id": step.id, "inputs": [each.id for each in step.inputs]}
        for step in plan.steps
        if step.node.op != "codes"
    ]
    for node in nodes:
        node["values"] = [category_of(value) for value in node.get("values", ())]

    def inputs(asked: dict) -> dict:
        own = [record for record in records if record["user"] == asked["user"]]
        events = sorted(
            (each for each in own if "id" in each), key=lambda e: (e["time"], e["id"]), reverse=True
        )
        sources = {
            "event": [each["fields"] for each in events],
            "profile": [each["fields"] for each in own if "id" not in each],
            "request": [asked["fields"]],
        }
        data = {"event_age": [float(asked["now"] - each["time"]) for each in events]}
        for node in nodes:
            if "field" in node:
                source, _, kind = node["op"].partition("_")
                values = [
                    (float if kind == "number" else category_of)(row[node["field"]])
                    for row in sources[source]
                ]
                data[f"{node['op']} {node['field']}"] = values if source == "event" else values[0]
        return data

    return {"nodes": nodes, "outputs": plan.versions, "requests": [inputs(asked) for asked in requests[:7]]}
