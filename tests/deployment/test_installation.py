"""The whole way of a new user: install the chart, apply an index, publish, and search."""

import json
import subprocess
import sys
from contextlib import contextmanager

import pytest
import yaml

from helm.generate import CHART, NAMESPACE, REPOSITORY, ROOT
from mirach import Client
from tests.operator.site import eventually
from tests.oracle import ATTRIBUTES, LABELS, BruteForce, World, assert_same_reply
from tests.services.kubelet import Kubelet
from tests.services.kubernetes import Kubernetes
from tests.services.process import required
from tests.services.prometheus import Prometheus

IMAGE = f"--set=image.repository={REPOSITORY}"
_POD = "__meta_kubernetes_pod"


@pytest.fixture
def kubelet():
    with required(), Kubernetes() as cluster, Kubelet(cluster) as kubelet:
        cluster.add_node("a")
        cluster.add_node("b")
        yield kubelet
        # pytest shows these only after a failure.
        print(cluster.kubectl("get", "pods,events,retrievalindexes", "--all-namespaces"))
        print(kubelet.logs(NAMESPACE), kubelet.logs("default"))


@contextmanager
def monitoring(cluster):
    """A Prometheus with the scrape job that its operator would make of the chart's PodMonitor."""
    options = ["--set=monitoring.podMonitor.enabled=true", "--show-only=templates/monitoring.yaml"]
    monitor = yaml.safe_load(cluster.helm("template", CHART, IMAGE, *options))["spec"]
    [endpoint] = monitor["podMetricsEndpoints"]
    selector = ",".join(map("=".join, monitor["selector"]["matchLabels"].items()))
    discovery = {"role": "pod", "kubeconfig_file": str(cluster.kubeconfig)}
    discovery["selectors"] = [{"role": "pod", "label": selector}]
    steps = [{"action": "keep", "source_labels": [f"{_POD}_container_port_name"], "regex": endpoint["port"]}]
    steps += [{key.replace("Label", "_label"): step[key] for key in step} for step in endpoint["relabelings"]]
    job = {"job_name": "pods", "scrape_interval": "1s", "kubernetes_sd_configs": [discovery]}
    with required():
        prometheus = Prometheus([])
    settings = {"scrape_configs": [job | {"relabel_configs": steps}]}
    (prometheus.folder / "prometheus.yml").write_text(json.dumps(settings))
    with prometheus:
        yield prometheus


def test_an_installed_index_gives_the_brute_force_answer_and_outlives_the_chart(kubelet, kafka, tmp_path):
    cluster, place = kubelet.cluster, f"--namespace={NAMESPACE}"
    cluster.helm("install", "mirach", CHART, IMAGE, place, "--create-namespace", "--wait", "--timeout=5m")
    cluster.await_crds()

    world, topic = World(seed=9, ads=400), kafka.create_topic(partitions=3)
    index = yaml.safe_load((ROOT / "manifests/examples/cpu.yaml").read_text())
    index["spec"] |= {"dim": world.dim, "attributes": ATTRIBUTES, "labels": LABELS}
    index["spec"] |= {"kafka": {"brokers": kafka.address, "topic": topic, "partitions": 4}}
    index["spec"] |= {"shards": 2, "replicas": 1, "routers": {"replicas": 1}}
    (index_file := tmp_path / "index.yaml").write_text(json.dumps(index))
    cluster.kubectl("apply", "-f", index_file)

    with monitoring(cluster) as prometheus:
        cluster.kubectl("wait", "retrievalindex/ads", "--for=condition=Ready", "--timeout=8m")
        options = cluster.kubectl("get", "retrievalindex/ads", "--output=jsonpath={.status.publishOptions}")
        records, oracle = world.records(1200), BruteForce(ATTRIBUTES, LABELS)
        oracle.apply(records)
        publish = ["publish", "-", "--wait", f"--index={index_file}", *options.split()]
        lines = "\n".join(map(json.dumps, records))
        subprocess.run([sys.executable, "-m", "mirach", *publish], input=lines, text=True, check=True)

        def check_answers(count):
            with Client(kubelet.address("default", "ads", "grpc")) as client:
                for request in (world.request() for _ in range(count)):
                    assert_same_reply(client.search(request), oracle.search(request))

        check_answers(40)

        def scraped_shares():
            shares = prometheus.query('mirach_ads{job="default/ads/node"}')
            return sum(shares) == len(oracle) and shares

        shares = eventually(scraped_shares)
        assert len(shares) == 2 and min(shares) > 0
        eventually(lambda: prometheus.query('mirach_ready{job="default/ads/router"}') == [1])
        eventually(lambda: prometheus.query('mirach_indexer_records_total{job="default/ads/indexer"}'))

    requests = cluster.requests(NAMESPACE, "mirach-operator")
    assert any(verb == "create" and "/deployments" in path for verb, path, _ in requests)
    assert [request for request in requests if request[2] == 403] == []
    pods = cluster.api.list("pods")
    assert len(pods) == 5 and all(pod["status"]["containerStatuses"][0]["restartCount"] == 0 for pod in pods)
    assert "non-finite" not in kubelet.logs("default")

    cluster.helm("uninstall", "mirach", place)
    eventually(lambda: not cluster.api.list("pods", NAMESPACE))
    assert kubelet.exit_codes(NAMESPACE) == [0]
    check_answers(5)
