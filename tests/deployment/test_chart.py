"""The chart and the plain manifests, against a real API server. No pod runs here."""

import json
import shutil
import tomllib

import pytest
import yaml

from helm.generate import CHART, NAMESPACE, REPOSITORY, ROOT, chart_files, manifests, pages
from mirach_operator.definitions.crds import crds
from mirach_operator.permissions import RULES
from mirach_protocol.spec import read_spec
from tests.operator.site import eventually
from tests.services.kubernetes import Kubernetes
from tests.services.kubernetes_api import Refused
from tests.services.process import required

IMAGE = f"--set=image.repository={REPOSITORY}"
EXAMPLES = sorted((ROOT / "manifests" / "examples").glob("*.yaml"))


@pytest.fixture(scope="module")
def cluster():
    with required(), Kubernetes() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def release(cluster):
    cluster.helm("install", "mirach", CHART, IMAGE, f"--namespace={NAMESPACE}", "--create-namespace")
    cluster.await_crds()


def render(cluster, tmp_path, **values):
    (file := tmp_path / "values.json").write_text(json.dumps(values))
    text = cluster.helm("template", "mirach", CHART, IMAGE, f"--values={file}")
    return {found["kind"]: found for found in yaml.safe_load_all(text)}


def may(cluster, user, verb, resource, namespace, group=""):
    resource, _, part = resource.partition("/")
    asked = {"verb": verb, "group": group, "resource": resource, "subresource": part, "namespace": namespace}
    review = {"spec": {"user": user, "resourceAttributes": asked}}
    return cluster.api.create("subjectaccessreviews", review)["status"]["allowed"]


def may_do_its_work(cluster, user, namespace):
    return {
        may(cluster, user, verb, resource, namespace, *rule["apiGroups"])
        for rule in RULES
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def test_generated_files_are_current():
    with required():
        for path, text in (chart_files() | manifests() | pages()).items():
            assert path.read_text() == text, f"{path.relative_to(ROOT)} is stale: run `make manifests`"
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_the_chart_carries_the_crds_unchanged(cluster):
    cluster.helm("lint", "--strict", CHART, IMAGE)
    rendered = yaml.safe_load_all(cluster.helm("template", CHART, IMAGE, "--show-only=templates/crds.yaml"))
    assert {crd["spec"]["names"]["kind"]: crd["spec"] for crd in rendered} == {
        crd["spec"]["names"]["kind"]: crd["spec"] for crd in crds()
    }


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("image.repository=", "image.repository"),
        ("image.repository=registry.example/mirach:1", "/image/repository"),
        ("image.pullPolicy=always", "/image/pullPolicy"),
        ("watchNamespace={ads}", "watchNamespace"),
        ("watchNamespaces=ads", "/watchNamespaces"),
        ("watchNamespaces={ads,ads}", "/watchNamespaces"),
        ("monitoring.alerts.enable=true", "/monitoring/alerts"),
    ],
)
def test_a_wrong_value_is_refused_by_name(cluster, setting, named):
    with pytest.raises(Refused, match=named):
        cluster.helm("template", CHART, IMAGE, f"--set={setting}")


@pytest.mark.parametrize(
    ("tag", "cpu", "gpu"),
    [(20270102, "20270102", "20270102-cuda"), (f"1@sha256:{'a' * 64}", f"1@sha256:{'a' * 64}", "1-cuda")],
)
def test_tags_of_digits_and_digests_name_both_images(cluster, tmp_path, tag, cpu, gpu):
    [container] = render(cluster, tmp_path, image={"tag": tag})["Deployment"]["spec"]["template"]["spec"][
        "containers"
    ]
    assert container["image"] == f"{REPOSITORY}:{cpu}"
    assert f"--gpu-image={REPOSITORY}:{gpu}" in container["args"]


def test_monitoring_is_optional_and_is_what_the_monitoring_folder_holds(cluster, tmp_path):
    assert not {"PodMonitor", "PrometheusRule", "ConfigMap"} & render(cluster, tmp_path).keys()
    parts = {
        part: {"enabled": True, "labels": {"team": "ads"}} for part in ("podMonitor", "alerts", "dashboard")
    }
    found = render(cluster, tmp_path, monitoring=parts, watchNamespaces=["ads"])
    assert found["PrometheusRule"]["spec"] == yaml.safe_load((ROOT / "monitoring/alerts.yaml").read_text())
    dashboard = json.loads((ROOT / "monitoring/dashboard.json").read_text())
    assert json.loads(found["ConfigMap"]["data"]["mirach.json"]) == dashboard
    assert found["ConfigMap"]["metadata"]["labels"].items() >= {("grafana_dashboard", "1"), ("team", "ads")}
    assert found["PodMonitor"]["spec"]["namespaceSelector"] == {"matchNames": ["ads"]}


def test_the_operator_has_its_rules_everywhere_and_little_else(cluster, release):
    operator = f"system:serviceaccount:{NAMESPACE}:mirach-operator"
    eventually(lambda: may_do_its_work(cluster, operator, "") == {True})
    for verb, resource in [("list", "secrets"), ("create", "pods/exec"), ("list", "nodes")]:
        assert not may(cluster, operator, verb, resource, "")
    eventually(lambda: cluster.api.list("pods", NAMESPACE))


def test_a_namespaced_release_has_rights_only_where_it_watches(cluster, release, tmp_path):
    home, watched, other = (cluster.add_namespace() for _ in range(3))
    values = {
        "watchNamespaces": [watched],
        "crds": {"install": False},
        "serviceAccount": {"name": "team", "annotations": {"a": "b"}},
        "podLabels": {"app.kubernetes.io/name": "mine", "team": "ads"},
        "podAnnotations": {"note": "a: b"},
        "imagePullSecrets": ["login"],
        "env": [{"name": "TZ", "value": "UTC"}],
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"key": "system", "operator": "Exists"}],
        "podSecurityContext": {"runAsUser": None, "runAsGroup": None},
    }
    assert not any(kind.startswith(("Cluster", "Custom")) for kind in render(cluster, tmp_path, **values))
    cluster.helm("install", "mirach", CHART, IMAGE, f"--namespace={home}", f"--values={tmp_path}/values.json")
    eventually(lambda: may_do_its_work(cluster, f"system:serviceaccount:{home}:team", watched) == {True})
    assert may_do_its_work(cluster, f"system:serviceaccount:{home}:team", other) == {False}
    [pod] = eventually(lambda: cluster.api.list("pods", home, "app.kubernetes.io/name=mirach-operator,team"))
    assert f"--namespace={watched}" in pod["spec"]["containers"][0]["args"]
    assert pod["spec"]["nodeSelector"] == {"pool": "system"}
    assert pod["spec"]["imagePullSecrets"] == [{"name": "login"}]


def test_a_namespaces_editors_and_viewers_get_the_same_rights_to_indexes(cluster, release):
    namespace = cluster.add_namespace()
    for role in ("edit", "view"):
        cluster.kubectl(
            "create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}", "-n", namespace
        )
    eventually(lambda: may(cluster, "edit", "create", "retrievalindexes", namespace, "mirach.dev"))
    eventually(lambda: may(cluster, "view", "list", "retrievalindexes", namespace, "mirach.dev"))
    assert not may(cluster, "view", "patch", "retrievalindexes/scale", namespace, "mirach.dev")


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_is_accepted_by_the_api_server_and_locally(cluster, release, example):
    stored = json.loads(cluster.kubectl("apply", "--dry-run=server", "-f", example, "--output=json"))
    assert stored["spec"]["dim"] == read_spec(example).dim


@pytest.mark.parametrize("name", ["n", "on"])
def test_a_name_that_kubectl_would_turn_into_a_boolean_needs_quotes(cluster, release, name):
    def apply(spelling):
        text = EXAMPLES[0].read_text().replace("age:", f"{spelling}:")
        return json.loads(cluster.kubectl("apply", "--dry-run=server", "-f", "-", "-o", "json", stdin=text))

    with pytest.raises(Refused, match=r"spec\.attributes.*quote those"):
        apply(name)
    assert name in apply(f'"{name}"')["spec"]["attributes"]


def test_upgrading_updates_the_crds_and_uninstalling_keeps_every_index(cluster, release, tmp_path):
    api, place = cluster.api, f"--namespace={NAMESPACE}"
    cluster.apply(EXAMPLES[0])
    newer = shutil.copytree(CHART, tmp_path / "newer")
    (file := newer / "generated" / "crds.yaml").write_text(file.read_text().replace("The length", "THE SIZE"))
    cluster.helm("upgrade", "mirach", newer, IMAGE, place)
    assert "THE SIZE" in str(api.get("customresourcedefinitions", "retrievalindexes.mirach.dev"))

    cluster.helm("uninstall", "mirach", place)
    assert api.get("deployments", "mirach-operator", NAMESPACE) is None
    assert "deletionTimestamp" not in api.get("retrievalindexes", "ads", "default")["metadata"]
    cluster.helm("install", "mirach", CHART, IMAGE, place)


def test_the_plain_manifests_are_accepted(cluster, release):
    cluster.kubectl(
        "apply", "--server-side", "--force-conflicts", "--warnings-as-errors", "-f", ROOT / "manifests"
    )
    managers = cluster.api.get("deployments", "mirach-operator", NAMESPACE)["metadata"]["managedFields"]
    assert "kubectl" in {entry["manager"] for entry in managers}
