"""Writes what the chart, manifests/ and the reference page take from the code. Run it as `make manifests`."""

import json
import subprocess
from pathlib import Path

import yaml
from click.testing import CliRunner

from helm.reference import reference
from mirach.cli import main
from mirach_operator.permissions import RULES
from tests.services.kubernetes import programs

ROOT = Path(__file__).parents[1]
CHART = ROOT / "helm" / "mirach"
NAMESPACE, REPOSITORY = "mirach-system", "registry.example/mirach"
_NOTICE = "# Written by `make manifests`. Do not edit.\n"


def chart_files() -> dict[Path, str]:
    """A chart can read only its own folder."""
    texts = {
        "crds.yaml": _crds(),
        "rules.yaml": yaml.safe_dump(RULES, default_flow_style=None),
        "alerts.yaml": _NOTICE + (ROOT / "monitoring" / "alerts.yaml").read_text(),
        "dashboard.json": json.dumps(json.loads((ROOT / "monitoring" / "dashboard.json").read_text())) + "\n",
    }
    return {CHART / "generated" / name: text for name, text in texts.items()}


def manifests() -> dict[Path, str]:
    """The CRDs stand apart, so that the operator can be deleted without deleting every index."""
    command = [programs() / "helm", "template", "mirach", CHART, "--kubeconfig=/dev/null"]
    command += [f"--namespace={NAMESPACE}", f"--set=image.repository={REPOSITORY}"]
    rendered = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    objects = [found for found in yaml.safe_load_all(rendered) if found["kind"] != "CustomResourceDefinition"]
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}}
    operator = yaml.safe_dump_all([namespace, *objects], sort_keys=False)
    return {
        ROOT / "manifests" / "crds.yaml": _crds(),
        ROOT / "manifests" / "operator.yaml": _NOTICE + operator,
    }


def pages() -> dict[Path, str]:
    return {ROOT / "docs" / "resources.md": reference()}


def _crds() -> str:
    return _NOTICE + CliRunner().invoke(main, ["operator", "crds"], catch_exceptions=False).stdout


if __name__ == "__main__":
    for files in (chart_files, manifests, pages):
        for path, text in files().items():
            path.write_text(text)
