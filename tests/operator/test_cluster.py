"""The CRDs and the operator against one real control plane. Pods only pretend to run."""

import base64
import time

import pytest
import yaml
from click.testing import CliRunner

from mirach.cli import main
from mirach_features import Registry, feature, request
from mirach_features.stores.redis import RedisStore
from mirach_operator.definitions.exports import feature_resource
from mirach_operator.kinds import CHILDREN
from mirach_protocol.errors import InvalidSpec
from mirach_protocol.spec import read_spec
from tests.operator.resources import EVERYTHING, MODEL, SECRET, index
from tests.operator.site import GPU_IMAGE, INDEXES, Applied, Operator, eventually, installed_cluster, roles
from tests.services.kubelet import Kubelet
from tests.services.kubernetes_api import Refused
from tests.services.process import required
from tests.services.redis import Redis

QUICK = {"handoverSeconds": 0, "routers": {"replicas": 1}}


@pytest.fixture(scope="module")
def cluster():
    with required(), installed_cluster() as cluster:
        for name, gpus in {"cpu-a": 0, "cpu-b": 0, "gpu-a": 2, "gpu-b": 2}.items():
            cluster.add_node(name, gpus)
        yield cluster


@pytest.fixture(scope="module")
def kubelet(cluster):
    with Kubelet(cluster, run=False, absent_images=["example.org/absent"]) as kubelet:
        yield kubelet


@pytest.fixture(scope="module")
def operator(cluster, kubelet):
    with Operator(cluster) as operator:
        yield operator
        assert operator.complaints() == []


@pytest.fixture
def apply(cluster, operator):
    applied = []
    yield lambda *arguments: applied.append(Applied(cluster, *arguments)) or applied[-1]
    for each in applied:
        each.delete()


def try_to_create(cluster, resource):
    path = cluster.api.path(INDEXES, None, "default")
    return cluster.api.call("POST", f"{path}?dryRun=All&fieldValidation=Strict", resource)


def read_locally(resource, folder):
    (folder / "index.yaml").write_text(yaml.safe_dump(resource))
    return read_spec(folder / "index.yaml")


@pytest.mark.parametrize(
    "fields", [{}, EVERYTHING, {"deleteRetention": 60}, {"model": {"path": "/models/a"}}]
)
def test_a_valid_file_is_valid_in_both_places_and_so_is_what_the_cluster_stores(cluster, tmp_path, fields):
    stored = try_to_create(cluster, index(**fields))
    assert read_locally(stored, tmp_path) == read_locally(index(**fields), tmp_path)


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"dim": 0}, "dim"),
        ({"dim": 1025}, "dim"),
        ({"attributes": {"age": "float"}}, "attributes.age"),
        ({"attributes": {"@age": "integer"}}, "attributes"),
        ({"attributes": {"": "integer"}}, "attributes"),
        ({"labels": {"é" * 128: "integer"}}, "labels"),
        ({"labels": {"a\nb": "integer"}}, "labels"),
        ({"deleteRetention": "soon"}, "deleteRetention"),
        ({"deleteRetention": -1}, "deleteRetention"),
        ({"replica": 2}, "replica"),
        ({"model": {"claimName": "a"}}, "path"),
    ],
)
def test_an_invalid_file_is_refused_in_both_places_naming_the_field(cluster, tmp_path, fields, field):
    with pytest.raises(Refused, match=rf"spec\.[\w.]*{field}"):
        try_to_create(cluster, index(**fields))
    with pytest.raises(InvalidSpec, match=field):
        read_locally(index(**fields), tmp_path)


@pytest.mark.parametrize(
    ("resource", "field"),
    [
        (index("a" * 41), "name"),
        (index("ads.v2"), "name"),
        (index("2ads"), "name"),
        (index("ads-routers"), "name"),
        (index("ads-gpu2-3f9c01ab-0"), "name"),
        (index(kafka=None), "kafka"),
        (index(kafka="broker:9092"), "kafka"),
        (index(snapshots={"bucket": "ads"}), "bucket"),
        (index(model={"path": "ranker-7"}), "model.path"),
        (index(model={"path": "/models/a", "canary": {"path": "b"}}), "model.canary"),
        (index(model=MODEL | {"ownVectors": {}}), "model.ownVectors.dim"),
        (index(model=MODEL | {"pullPolicy": "Always"}), "pullPolicy"),
        (index(shards=0), "shards"),
        (index(shards=13), "shards"),
        (index(device="tpu"), "device"),
        (index(nodes={"surge": False}), "replicas"),
        (index(resources={"limits": {"memory": "2GB"}}), "resources.limits"),
        (index(kafka={"brokers": "$(HOME):9092"}), "kafka.brokers"),
        (index(kafka={"topic": "a b"}), "kafka.topic"),
        (index(kafka={"propertiesSecret": {"nam": "a"} | SECRET}), "nam"),
        (index(redis={}), "url"),
        (index(redis={"url": "redis://:hunter2@redis:6379"}), "url"),
        (index(model=MODEL | {"image": "ranker:7"}), "claimName"),
        (index(model=MODEL | {"path": "a/../../b"}), "path"),
        (index(model=MODEL | {"canary": {"path": "b", "share": 101}}), "model.canary.share"),
        (index(tracing={"endpoint": "http://a", "sampleRatio": 2}), "tracing.sampleRatio"),
    ],
)
def test_what_only_a_cluster_needs_is_refused_there_and_ignored_locally(cluster, tmp_path, resource, field):
    with pytest.raises(Refused, match=rf"(spec|metadata)\.[\w.]*{field}") as refused:
        try_to_create(cluster, resource)
    assert "hunter2" not in str(refused.value)
    assert read_locally(resource, tmp_path).dim == 8


@pytest.mark.parametrize(
    ("config", "field"),
    [
        ({"format": 2}, "format"),
        ({"name": "a b"}, "name"),
        ({"nodes": []}, "nodes"),
        ({"nodes": [{"op": "guess"}]}, r"nodes\[0\].op"),
    ],
)
def test_an_invalid_feature_is_refused_naming_the_field(cluster, config, field):
    spec = {
        "index": "ads",
        "config": {"format": 1, "name": "now", "nodes": [{"op": "request_time"}]} | config,
    }
    with pytest.raises(Refused, match=rf"spec\.config\.{field}"):
        cluster.api.create("features", index() | {"kind": "Feature", "spec": spec}, "default")


def test_changes_that_cannot_work_are_refused(cluster):
    namespace = cluster.add_namespace()
    cluster.api.create(INDEXES, index(labels={"width": "integer"}), namespace)
    for change, field in [
        ({"attributes": {"country": "integer"}}, "attributes"),
        ({"attributes": {"country": None}}, "attributes"),
        ({"labels": None}, "labels"),
        ({"dim": 16}, "dim"),
        ({"model": MODEL}, "model.*only with model.ownVectors.dim"),
        ({"dim": 16, "model": MODEL | {"ownVectors": {"dim": 16}}}, "dim"),
        ({"tls": {"secretName": "tls"}}, "tls.*apply a second index"),
        ({"kafka": {"partitions": 24}}, "kafka.partitions"),
        ({"kafka": {"topic": "other"}}, "kafka.topic"),
        ({"kafka": {"topicPrefix": "other"}}, "kafka.topicPrefix"),
    ]:
        with pytest.raises(Refused, match=rf"is invalid: spec\.{field}"):
            cluster.api.patch(INDEXES, "ads", {"spec": change}, namespace)
    for change in ({"dim": 16, "model": MODEL | {"ownVectors": {"dim": 8}}}, {"model": {"ownVectors": None}}):
        cluster.api.patch(INDEXES, "ads", {"spec": change}, namespace)
    with pytest.raises(Refused, match=r"spec\.model.*only after model.ownVectors"):
        cluster.api.patch(INDEXES, "ads", {"spec": {"model": None}}, namespace)
    cluster.api.patch(INDEXES, "ads", {"spec": {"model": {"ownVectors": {"dim": 8}}}}, namespace)
    with pytest.raises(Refused, match=r"spec\.dim"):
        cluster.api.patch(INDEXES, "ads", {"spec": {"model": None}}, namespace)
    cluster.api.patch(INDEXES, "ads", {"spec": {"dim": 8, "model": None}}, namespace)
    change = {"attributes": {f"a{n}": "geo" for n in range(9999)}, "shards": 12, "kafka": {"brokers": "b:1"}}
    cluster.api.patch(INDEXES, "ads", {"spec": change}, namespace)
    assert cluster.api.patch(INDEXES, "ads", {"spec": {"shards": 6}}, namespace)["spec"]["shards"] == 6
    cluster.api.delete(INDEXES, "ads", namespace)


def add_secret(applied, name, **texts):
    applied.api.create("secrets", {"metadata": {"name": name}, "stringData": texts}, applied.namespace)


def age_times(name, factor, index_name="ads"):
    return feature_resource(feature(name, request.number("age") * factor).compile(), index_name)


def live(redis_url):
    with RedisStore(redis_url) as store:
        return {config.name: config.version for config in Registry(store).live()[0]}


def hosts(applied, component):
    return sorted(pod["spec"].get("nodeName", "") for pod in applied.pods(component).values())


def test_an_index_with_everything_says_what_it_lacks_and_then_settles(apply, cluster, kubelet, operator):
    fields = EVERYTHING | {
        "model": MODEL,
        "handoverSeconds": 0,
        "nodes": EVERYTHING["nodes"] | {"surge": True},
    }
    ads = apply(index(**fields))
    assert (
        "Secret access does not exist" in ads.until_reason("MissingSecret")["conditions"]["Ready"]["message"]
    )
    assert ads.children("deployments") == {}
    add_secret(ads, "access", text="redis://:hunter2@127.0.0.1:1")
    add_secret(ads, "tls", **dict.fromkeys(["tls.crt", "tls.key", "ca.crt"], "hunter2"))
    ads.until_reason("MissingVolume")
    for claim in ("models", "snapshots"):
        kubelet.add_claim(ads.namespace, claim)
    status = ads.until_reason()
    assert hosts(ads, "node") == ["gpu-a", "gpu-a", "gpu-b", "gpu-b"]
    assert {host[:3] for host in hosts(ads, "router") + hosts(ads, "indexer")} == {"cpu"}
    pods = cluster.api.list("pods", ads.namespace, status["selector"])
    assert [pod["spec"]["containers"][0]["image"] for pod in pods] == [GPU_IMAGE] * 2
    assert len({pod["spec"]["nodeName"] for pod in pods}) == 2
    head, row = map(str.split, cluster.kubectl("get", "ri", "-n", ads.namespace).splitlines())
    assert head == "NAME READY SERVING SHARDS REPLICAS ADS LAG MODEL REASON AGE".split()
    assert row[:5] == ["ads", "True", "True", "2", "2"]

    eventually(lambda: {"MissingSecret", "Ready"} <= {event["reason"] for event in ads.events()})
    eventually(lambda: len(ads.children("configmaps")) == 3)
    operator.kill()
    since_s = time.time()
    operator.start()
    # That is the last look of a step, before it would write.
    eventually(
        lambda: sum("/persistentvolumeclaims/" in path for _, path, _ in operator.requests(since_s)) >= 2
    )
    time.sleep(0.5)
    assert operator.writes(since_s) == []

    before = ads.pods().keys()
    cluster.api.patch("secrets", "tls", {"stringData": {"ca.crt": "hunter2, renewed"}}, ads.namespace)
    # Any change of the spec has the Secrets read now. Every GPU is taken, so there is none for a surge.
    ads.change(gpuImage="example.org/mirach:2")
    conditions = ads.until_reason("NoFreeGpu")["conditions"]
    assert (conditions["Serving"]["status"], conditions["Degraded"]["status"]) == ("True", "True")
    ads.change(nodes={"surge": False})
    ads.until_reason()
    assert not before & ads.pods().keys()
    everything = [
        ads.get(),
        ads.events(),
        *(ads.children(kind.plural) for kind in CHILDREN),
        operator.output(),
    ]
    assert "hunter2" not in str(everything) and base64.b64encode(b"hunter2").decode() not in str(everything)


def test_deleted_and_edited_children_are_restored(apply, cluster):
    ads = apply(index(**QUICK))
    ads.until_reason()

    def contents():
        children = {kind: ads.children(kind.plural) for kind in CHILDREN}
        for service in (
            each for kind in children for each in children[kind].values() if kind.name == "Service"
        ):
            del service["spec"]["clusterIP"], service["spec"]["clusterIPs"]
        return {
            (kind.plural, name): each.get("spec") or each["data"]
            for kind in children
            for name, each in children[kind].items()
        }

    built = contents()
    routes = next(name for plural, name in built if name.startswith("ads-router-"))
    for plural, name, edit in [
        ("deployments", "ads-cpu1-0", {"spec": {"replicas": 0}}),
        ("deployments", "ads-indexers", {"spec": {"paused": True}}),
        ("deployments", "ads-routers", {"spec": {"template": {"spec": {"nodeSelector": {"a": "b"}}}}}),
        ("services", "ads", {"spec": {"type": "NodePort"}}),
        ("services", "ads-routers", {"metadata": {"labels": None}, "spec": {"selector": {"a": "b"}}}),
        ("networkpolicies", "ads-nodes", {"spec": {"ingress": [{}]}}),
        ("configmaps", routes, {"data": {"routes.yaml": None, "other": ""}}),
    ]:
        cluster.api.patch(plural, name, edit, ads.namespace)
    eventually(lambda: contents() == built)
    eventually(lambda: "Restored" in {event["reason"] for event in ads.events()})
    for plural, name in built:
        cluster.api.delete(plural, name, ads.namespace)
    eventually(lambda: contents() == built)

    ads.until_reason()
    cluster.kubectl("rollout", "restart", "deployment/ads-cpu1-0", "-n", ads.namespace)
    cluster.kubectl("scale", "retrievalindex/ads", "--replicas=2", "-n", ads.namespace)
    assert ads.until_reason()["replicas"] == 2
    assert "restartedAt" in str(ads.children("deployments")["ads-cpu1-0"]["spec"])
    scale = cluster.api.get(INDEXES, "ads/scale", ads.namespace)["status"]
    assert scale["replicas"] == 2 and "mirach.dev/shard=0" in scale["selector"]


def test_two_operators_take_a_canary_through_failure_promotion_and_rollback(apply, cluster):
    ads = apply(index(model={"path": "/models/a"}, **QUICK))
    with Operator(cluster, f"--namespace={ads.namespace}") as second:
        ads.until_reason()
        ads.change(shards=3, image="example.org/absent")
        status = ads.until_reason("ImageUnavailable")
        assert roles(status) == [("Main", 100, 1, "/models/a"), ("Starting", 0, 3, "/models/a")]
        assert status["conditions"]["Serving"]["status"] == "True"
        ads.change(shards=1, image=None, model={"canary": {"path": "/models/b", "share": 20}})
        assert roles(ads.until_reason()) == [("Main", 80, 1, "/models/a"), ("Canary", 20, 1, "/models/b")]
        nodes = ads.pods("node").keys()
        ads.change(model={"path": "/models/b", "canary": {"path": "/models/a", "share": 0}})
        assert roles(ads.until_reason()) == [("Main", 100, 1, "/models/b"), ("Canary", 0, 1, "/models/a")]
        ads.change(model={"path": "/models/a", "canary": None})
        assert roles(ads.until_reason()) == [("Main", 100, 1, "/models/a")]
        assert ads.pods("node").keys() < nodes
        eventually(lambda: len(ads.children("configmaps")) == len(ads.children("deployments")) == 3)
        second.stop()
        assert (second.process.returncode, second.complaints()) == (0, [])


def test_what_cannot_be_created_is_reported_and_deletion_needs_no_operator(
    apply, cluster, operator, redis_url
):
    namespace = cluster.add_namespace()
    theirs = {"metadata": {"name": "kafka"}, "spec": {"ports": [{"port": 9092}]}}
    theirs = cluster.api.create("services", theirs, namespace)
    taken = apply(index("kafka", **QUICK), namespace)
    apply(index("stays", redis={"url": redis_url}, **QUICK), namespace)
    released = apply(age_times("age", 1, "stays"), namespace)
    unusable = apply(index("spaced", attributes={"a\N{NO-BREAK SPACE}b": "string"}), namespace)
    invalid = apply(index("invalid", nodes={"nodeSelector": {"a b": "c"}}, **QUICK), namespace)
    misspelt = {"clients": [{"namespaceSelector": {"matchLabel": {"team": "ads"}}}]}
    open_to_all = apply(index("misspelt", networkPolicy=misspelt, **QUICK), namespace)
    # This API server has no image volumes, and drops them as an admission webhook might.
    altered = apply(index("altered", model={"path": "a", "image": "example.org/ranker"}, **QUICK), namespace)
    for applied, reason, words in [
        (altered, "Ready", ""),
        (released, "Released", ""),
        (taken, "NameTaken", "Service kafka is not this index's"),
        (unusable, "InvalidSpec", "attributes: 'a\\xa0b' cannot be a name"),
        (invalid, "Refused", "nodeSelector"),
        (open_to_all, "Refused", "matchLabel"),
    ]:
        assert words in applied.until_reason(reason)["conditions"]["Ready"]["message"]
    assert taken.children("deployments") == open_to_all.children("deployments") == {}
    eventually(lambda: operator.is_quiet_for(2.2))  # a round of surveys
    operator.kill()
    for applied in (taken, unusable, invalid, altered, released):
        applied.delete()
        assert applied.get() is None
    eventually(lambda: not any(taken.children(kind.plural) for kind in CHILDREN))
    assert cluster.api.get("services", "kafka", namespace) == theirs
    assert list(live(redis_url)) == ["age"]
    operator.start()
    eventually(lambda: live(redis_url) == {})


def test_each_feature_is_released_alone_and_a_stuck_redis_holds_up_no_other(apply, cluster, redis_url):
    namespace = cluster.add_namespace()
    with Redis() as stuck, stuck.frozen(), RedisStore(redis_url) as store:
        apply(index("stuck", redis={"url": stuck.url}, **QUICK), namespace)
        waiting, good = (
            apply(age_times("age_2", 2, "stuck"), namespace),
            apply(age_times("age_2", 2), namespace),
        )
        good.until_reason("MissingIndex")
        add_secret(good, SECRET["name"], text=redis_url + "\n")
        ads = apply(index(redis={"urlSecret": SECRET}, **QUICK), namespace)
        tampered = age_times("age_3", 3)
        tampered["spec"]["config"]["nodes"][0]["field"] = "height"
        bad = apply(tampered, namespace)
        assert "they were changed" in bad.until_reason("InvalidConfig")["conditions"]["Ready"]["message"]
        first, registry = good.until_reason("Released")["liveVersion"], Registry(store)
        assert live(redis_url) == {"age_2": first}
        stuck.kill()
        waiting.until_reason("RedisUnreachable")

        registry.pin("ranker-7", ["age_2"])
        good.change(config=age_times("age_2", 4)["spec"]["config"])
        status = good.until_reason("Released")
        assert status["liveVersion"] != first and status["pinnedBy"] == ["ranker-7"]
        assert registry.pins() == {"ranker-7": {"age_2": first}}
        good.change(config={"version": "0"})
        assert good.until_reason("InvalidConfig")["liveVersion"] == status["liveVersion"]

        rival = apply(age_times("age_2", 5) | {"metadata": {"name": "rival"}}, namespace)
        rival.until_reason("NameTaken")
        good.delete()
        last = rival.until_reason("Released")["liveVersion"]
        rival.delete()
        eventually(lambda: "FeaturePinned" in {event["reason"] for event in ads.events()})
        assert live(redis_url) == {"age_2": last}

        late = apply(age_times("age_6", 6), namespace)
        late.until_reason("Released")
        registry.unpin("ranker-7")
        cluster.api.delete("secrets", SECRET["name"], namespace)
        ads.delete()
        late.until_reason("MissingIndex")
        eventually(lambda: list(live(redis_url)) == ["age_6"])
        late.delete()
        eventually(lambda: live(redis_url) == {})
        assert registry.rollback("age_2").version == last


def test_printed_features_are_applied_as_they_are(cluster):
    printed = CliRunner().invoke(
        main, ["operator", "features", "examples/features/features.py", "--index=ads"]
    )
    stored = cluster.kubectl(
        "create", "--dry-run=server", "--filename=-", "--output=yaml", stdin=printed.stdout
    )
    given, kept = ([each["spec"] for each in yaml.safe_load_all(text)] for text in (printed.stdout, stored))
    assert printed.exit_code == 0 and len(given) > 3 and kept == given
