"""A GPU machine has few packages. `environment` hides the rest from a process and its children."""

import os
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
# As docs/gpu.md lists them. What the first lot requires is there too, but wheels come alone.
INSTALLED = "torch triton numpy numba pyarrow click pyyaml pytest"
WHEELS = "msgspec tzdata grpcio grpcio-health-checking grpcio-reflection protobuf opentelemetry-api"


def environment(folder):
    present, wanted = set(WHEELS.split()), INSTALLED.split()
    installed = {canonicalize_name(each.name): each for each in metadata.distributions()}
    while wanted:
        if (name := canonicalize_name(wanted.pop())) in installed.keys() - present:
            present.add(name)
            needs = map(Requirement, installed[name].requires or [])
            wanted += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    owners = metadata.packages_distributions()
    hidden = [
        module
        for module, names in owners.items()
        if present.isdisjoint(map(canonicalize_name, names)) and not any(ROOT.glob(f"*/{module}/__init__.py"))
    ]
    hidden += ["mirach_model", "mirach_operator", "opentelemetry.sdk", "opentelemetry.exporter"]
    (folder / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({hidden!r}))\n")
    others = [each for each in os.environ.get("PYTHONPATH", "").split(":") if not each.startswith(str(ROOT))]
    return os.environ | {"PYTHONPATH": ":".join([str(folder), *others]), "TMPDIR": str(folder)}
