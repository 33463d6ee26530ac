import pytest
import yaml

from mirach_operator.definitions.crds import crds
from mirach_protocol.errors import InvalidSpec
from mirach_protocol.spec import read_spec
from tests.operator.resources import EVERYTHING, MODEL, SECRET, index
from tests.services.kubernetes import Kubernetes
from tests.services.kubernetes_api import Refused
from tests.services.process import required

INDEXES = "retrievalindexes"


@pytest.fixture(scope="module")
def cluster():
    with required(), Kubernetes(crds=crds()) as cluster:
        yield cluster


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
        ({"shards": 0}, "shards"),
        ({"shards": 13}, "shards"),
        ({"replica": 2}, "replica"),
        ({"device": "tpu"}, "device"),
        ({"nodes": {"surge": False}}, "replicas"),
        ({"resources": {"limits": {"memory": "2GB"}}}, "resources.limits"),
        ({"kafka": {"brokers": "$(HOME):9092"}}, "kafka.brokers"),
        ({"kafka": {"topic": "a b"}}, "kafka.topic"),
        ({"kafka": {"propertiesSecret": {"nam": "a"} | SECRET}}, "nam"),
        ({"redis": {}}, "url"),
        ({"redis": {"url": "redis://:hunter2@redis:6379"}}, "url"),
        ({"model": MODEL | {"image": "ranker:7"}}, "claimName"),
        ({"model": MODEL | {"path": "a/../../b"}}, "path"),
        ({"model": MODEL | {"canary": {"path": "b", "share": 101}}}, "model.canary.share"),
        ({"tracing": {"endpoint": "http://a", "sampleRatio": 2}}, "tracing.sampleRatio"),
    ],
)
def test_an_invalid_file_is_refused_in_both_places_naming_the_field(cluster, tmp_path, fields, field):
    with pytest.raises(Refused, match=rf"spec\.[\w.]*{field}") as refused:
        try_to_create(cluster, index(**fields))
    with pytest.raises(InvalidSpec, match=field) as local:
        read_locally(index(**fields), tmp_path)
    assert "hunter2" not in f"{refused.value} {local.value}"


@pytest.mark.parametrize(
    ("resource", "field"),
    [
        (index("a" * 41), "metadata.name"),
        (index("ads.v2"), "metadata.name"),
        (index("2ads"), "metadata.name"),
        (index(kafka=None), "spec.kafka"),
        (index(model={"path": "ranker-7"}), "spec.model.path"),
    ],
)
def test_what_only_a_cluster_needs_is_refused_there(cluster, tmp_path, resource, field):
    with pytest.raises(Refused, match=field):
        try_to_create(cluster, resource)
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
        ({"model": MODEL}, "model"),
        ({"tls": {"secretName": "tls"}}, "tls"),
        ({"kafka": {"partitions": 24}}, "kafka.partitions"),
        ({"kafka": {"topic": "other"}}, "kafka.topic"),
        ({"kafka": {"topicPrefix": "other"}}, "kafka.topicPrefix"),
    ]:
        with pytest.raises(Refused, match=rf"spec\.{field}: Invalid value"):
            cluster.api.patch(INDEXES, "ads", {"spec": change}, namespace)
    change = {"attributes": {f"a{n}": "geo" for n in range(9999)}, "shards": 12, "kafka": {"brokers": "b:1"}}
    assert cluster.api.patch(INDEXES, "ads", {"spec": change}, namespace)["metadata"]["generation"] == 2
    assert cluster.api.patch(INDEXES, "ads", {"spec": {"shards": 6}}, namespace)["spec"]["shards"] == 6
