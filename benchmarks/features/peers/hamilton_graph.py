"""The benchmark's graph as an Apache Hamilton dataflow: one function a node, on NumPy arrays."""

import importlib
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from hamilton import base, driver

# {0}, {1} and {2} are a node's inputs. A window is a count of the newest events, so taking one is a slice.
_CHOSEN = "{2}[:{0}][{1}[:{0}]]"
_BODIES = {
    "number": "{value!r}",
    "event_age": "data['event_age']",
    "window": "int(data['event_age'].searchsorted({seconds}, 'right'))",
    "and": "{0} & {1}",
    "not": "~{0}",
    "is_in": "{0} == {values[0]} if {single} else np.isin({0}, {values})",
    "equal": "{0} == {1}",
    "less": "{0} < {1}",
    "count": "np.count_nonzero({1}[:{0}])",
    "sum": f"float({_CHOSEN}.sum())",
    "mean": f"float(x.sum()) / len(x) if len(x := {_CHOSEN}) else None",
    "min": f"float(x.min()) if len(x := {_CHOSEN}) else None",
    "max": f"float(x.max()) if len(x := {_CHOSEN}) else None",
    "distinct": f"len(set({_CHOSEN}.tolist()))",
    "latest": f"float(x[0]) if len(x := {_CHOSEN}) else None",
    "last": f"({_CHOSEN}[:{{size}}].tolist() + [None] * {{size}})[:{{size}}]",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1} if {1} else None",
    "decay": "np.exp2(-{0} / {1})",
    "log1p": "math.log1p({0})",
    "otherwise": "{1} if {0} is None else {0}",
    "bucket": "bisect_right({edges}, {0})",
    "cross": "(mix(mix({0} + 2**63) ^ {1}) % 2**63 & ~2) - 2**63",
    "hash": "mix({0}) % 2**63 % {size}",
}
_IMPORTS = "import math\nfrom bisect import bisect_right\nimport numpy as np\nfrom __main__ import mix\n"


def mix(word):
    word %= 2**64
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
    return word ^ word >> 31


def function_text(node):
    inputs = [f"n{each}" for each in node["inputs"]]
    if "field" in node:
        body = f"data['{node['op']} {node['field']}']"
    else:
        body = _BODIES[node["op"]].format(*inputs, single=len(node["values"]) == 1, **node)
    parameters = ", ".join(f"{name}: object" for name in dict.fromkeys(inputs)) or "data: dict"
    return f"def n{node['id']}({parameters}) -> object:\n    return {body}\n"


def main():
    job = json.load(sys.stdin)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "dataflow.py").write_text(_IMPORTS + "".join(map(function_text, job["nodes"])))
        sys.path.insert(0, folder)
        dataflow = importlib.import_module("dataflow")
        graph = driver.Builder().with_modules(dataflow).with_adapters(base.DictResult()).build()
    outputs, timings, results = [f"n{each}" for each in job["outputs"].values()], [], []
    for request in job["requests"]:
        data = {
            name: np.array(value) if isinstance(value, list) else value for name, value in request.items()
        }
        start = time.perf_counter()
        results.append(graph.execute(outputs, inputs={"data": data}))
        timings.append(time.perf_counter() - start)
    values = {name: results[0][f"n{each}"] for name, each in job["outputs"].items()}
    print(json.dumps({"p50_ms": statistics.median(timings) * 1000, "values": values}, default=float))


if __name__ == "__main__":
    main()
