"""The manifests that are built."""

import re
from pathlib import Path

import pytest

from mirach.cli import main
from mirach_node.routing.settings import read_routes
from mirach_operator.definitions.crds import MAX_INDEX_NAME
from mirach_operator.planning.plan import build
from mirach_operator.planning.rollout import Member
from mirach_operator.planning.view import Problem
from mirach_operator.running.redis_urls import from_afar
from mirach_protocol.spec import read_spec
from tests.operator.resources import EVERYTHING, MODEL
from tests.operator.simulation import Simulation
from tests.services.kubelet.references import expand


def children(**fields):
    index = Simulation(**fields).index
    members = [
        Member(nodes, "Main", 50, True) for nodes in (index.main, index.canary, index.vectors) if nodes
    ]
    return build(index, members)


def pods(built, component):
    specs = (child["spec"]["template"]["spec"] for (kind, _), child in built.items() if kind == "Deployment")
    return [spec for spec in specs if spec["containers"][0]["name"] == component]


def options(pod):
    words = (expand(word, {"POD_NAME": "pod", "HOME": "/"}) for word in pod["containers"][0]["args"][1:])
    return dict(word.partition("=")[::2] for word in words)


@pytest.mark.parametrize("component", ["node", "router", "indexer"])
def test_every_option_is_one_that_its_command_has(component):
    (pod, *_) = pods(children(**EVERYTHING | {"kafka": {"acceptPartial": True}}), component)
    command = main.get_command(None, pod["containers"][0]["args"][0])
    assert options(pod).keys() <= {flag for option in command.params for flag in option.opts}


def test_no_two_deployments_select_one_pod():
    built = children(shards=2, model=MODEL | {"canary": {"path": "b"}, "ownVectors": {"dim": 4}})
    specs = [child["spec"] for (kind, _), child in built.items() if kind == "Deployment"]
    for spec in specs:
        labels = spec["template"]["metadata"]["labels"].items()
        assert [each for each in specs if each["selector"]["matchLabels"].items() <= labels] == [spec]


def test_an_index_that_is_applied_again_with_other_ads_does_not_find_the_old_nodes():
    old = children()["Deployment", "ads-cpu1-0"]["spec"]["template"]["metadata"]["labels"].items()
    for kafka, is_found in [({}, True), ({"topic": "other"}, False), ({"topicPrefix": "other"}, False)]:
        assert (children(kafka=kafka)["Service", "ads-cpu1-0"]["spec"]["selector"].items() <= old) == is_found


def test_a_users_text_reaches_its_pod_unchanged(tmp_path):
    path, names = "/m/$(HOME) $$x/é", {"on": "string", "a: b #c": "geo", "😀": "integer", "$(HOME)": "string"}
    built = children(attributes=names, model={"path": path}, tracing={"endpoint": "http://$(HOME)"})
    (indexer,) = pods(built, "indexer")
    variables = {each["name"]: each.get("value") for each in indexer["containers"][0]["env"]}
    assert options(indexer)["--model"] == path
    assert expand(variables["OTEL_EXPORTER_OTLP_ENDPOINT"], {"HOME": "/"}) == "http://$(HOME)"
    for (kind, name), child in built.items():
        if kind == "ConfigMap":
            (tmp_path / name.split("-")[1]).write_text(*child["data"].values())
    assert read_spec(tmp_path / "indexer").attributes.keys() == names.keys() | {"country"}
    assert [route.model for route in read_routes(tmp_path / "router")] == [Path(path)]


def test_the_longest_names_fit():
    fields = {"name": "a" * MAX_INDEX_NAME, "namespace": "b" * 63, "model": MODEL, "device": "gpu"}
    built = children(**fields, shards=1024, kafka={"partitions": 1024, "topic": "c" * 100})
    assert all(re.fullmatch(r"[a-z][-a-z0-9]{0,62}", name) for _, name in built)
    given = options(pods(built, "indexer")[0])
    assert len(f"{given['--topic-prefix']}.{given['--generation']}.rejected") < 240


def test_indexes_of_one_topic_have_their_own_logs_and_find_them_again():
    places = [("ads", "a-b"), ("b-ads", "a"), ("ads", "a"), ("other", "a")]
    given = [
        options(pods(children(name=name, namespace=space, model=MODEL), "indexer")[0])
        for name, space in places
    ]
    assert len({each["--topic-prefix"] for each in given}) == len(places)
    # Existing logs are found by these very names, so no release may change them.
    assert (given[2]["--topic-prefix"], given[2]["--generation"]) == ("campaigns.a.ads", "4271043b")


@pytest.mark.parametrize(
    ("resources", "threads", "requests"),
    [
        ({}, "1", {"cpu": "1", "memory": "2Gi"}),
        ({"requests": {"cpu": "250m"}}, "1", {"cpu": "250m", "memory": "2Gi"}),
        ({"requests": {"cpu": 6}, "limits": {"memory": "1Gi"}}, "6", {"cpu": "6.0"}),
        ({"requests": {"cpu": 2}, "limits": {"cpu": "4500m"}}, "4", {"cpu": "2.0", "memory": "2Gi"}),
    ],
)
def test_threads_follow_the_cpu_allowance(resources, threads, requests):
    (node,) = pods(children(resources=resources), "node")
    assert (options(node)["--threads"], node["containers"][0]["resources"]["requests"]) == (threads, requests)


def test_two_bundles_in_one_claim_share_a_volume():
    (router,) = pods(children(model=MODEL | {"canary": {"path": "ranker-8"}}), "router")
    assert sum("persistentVolumeClaim" in volume for volume in router["volumes"]) == 1


@pytest.mark.parametrize("part", ["requests", "limits"])
def test_a_slice_of_a_gpu_takes_the_place_of_a_whole_one(part):
    (node,) = pods(children(device="gpu", resources={part: {"nvidia.com/mig-1g.10gb": "1"}}), "node")
    assert node["containers"][0]["resources"]["limits"] == {"nvidia.com/mig-1g.10gb": "1"}
    assert [each["key"] for each in node["tolerations"]] == ["nvidia.com/gpu"]


def test_an_evicted_node_serves_until_dns_shows_the_others():
    (node,) = pods(children(replicas=2), "node")
    assert node["containers"][0]["lifecycle"] == {"preStop": {"sleep": {"seconds": 35}}}
    assert node["terminationGracePeriodSeconds"] == 35 + 120


def test_the_cluster_may_choose_the_user_and_secrets_stay_readable():
    (node, *_) = pods(children(**EVERYTHING, podSecurityContext={}), "node")
    assert node["securityContext"].keys() == {"runAsNonRoot", "fsGroupChangePolicy", "seccompProfile"}
    assert {each["secret"]["defaultMode"] for each in node["volumes"] if "secret" in each} == {0o444}


def test_certificates_are_where_the_reference_says():
    def secret_at(pod, folder):
        (name,) = (
            each["name"] for each in pod["containers"][0]["volumeMounts"] if each["mountPath"] == folder
        )
        return next(each["secret"]["secretName"] for each in pod["volumes"] if each["name"] == name)

    built = children(**EVERYTHING)
    for pod in pods(built, "node") + pods(built, "indexer"):
        assert secret_at(pod, "/etc/mirach/secrets/tls") == "tls"
    (router,) = pods(built, "router")
    assert {"name": "SSL_CERT_FILE", "value": "/etc/mirach/redis/ca.crt"} in router["containers"][0]["env"]
    assert secret_at(router, "/etc/mirach/redis") == "tls"


def test_every_port_can_be_on_ipv6():
    built = children(ipv6=True)
    assert "0.0.0.0" not in str(built) and options(pods(built, "router")[0])["--host"] == "::"


def test_policies_admit_only_who_is_named():
    def admitted(**given):
        built = children(networkPolicy=given)
        return {
            name: [
                ([port["port"] for port in rule["ports"]], rule["from"]) for rule in child["spec"]["ingress"]
            ]
            for (kind, name), child in built.items()
            if kind == "NetworkPolicy"
        }

    default, closed = admitted(), admitted(clients=[], monitors=[])
    assert default["ads-routers"] == [([7400], [{"podSelector": {}}])]
    assert default["ads-monitors"] == [([9464, 7402], [{"namespaceSelector": {}}])]
    ((_, (routers,)),) = default["ads-nodes"]
    assert routers.keys() == {"podSelector"} and {"ads", "router"} < set(
        routers["podSelector"]["matchLabels"].values()
    )
    assert closed["ads-routers"] == [] and len(closed["ads-monitors"][0][1]) == 1
    assert admitted(enabled=False) == {}


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("redis://redis", "redis://redis.team.svc"),
        ("rediss://u:p@ss@cache:6380/2?db=1\n", "rediss://u:p@ss@cache.team.svc:6380/2?db=1"),
        ("redis://cache.other:6379/0", "redis://cache.other:6379/0"),
        ("rediss://a.b?ssl_keyfile=/key&socket_timeout=1e9&password=p%26", "rediss://a.b?password=p%26"),
        ("redis://[::1]:6379", "redis://[::1]:6379"),
        *(
            (url, None)
            for url in ("unix:///a.sock", "redis://:hunter2/x@a", "redis://a:99999", "hunter2", "")
        ),
    ],
)
def test_the_operator_finds_redis_where_the_pods_do(url, expected):
    found = from_afar(url, "team")
    assert found == expected or (
        expected is None and isinstance(found, Problem) and "hunter2" not in str(found)
    )
