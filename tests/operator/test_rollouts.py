"""Plans, followed through in a simulated cluster."""

import dataclasses
import random
from datetime import timedelta

import pytest

from mirach_operator.children.names import GENERATION, OWN_VECTORS, SET
from mirach_operator.planning.conditions import find
from mirach_operator.planning.plan import Planner, build
from mirach_operator.planning.problems import worst_problem
from mirach_operator.planning.rollout import Member
from mirach_operator.planning.view import Reading, is_ready, label, name_of, routes_of
from mirach_protocol.errors import InvalidInput
from mirach_protocol.log.entries import Schema
from mirach_protocol.spec import parse_spec
from tests.operator.resources import merged
from tests.operator.simulation import Simulation

A, B = {"path": "/models/a"}, {"path": "/models/b"}
OWN = {"ownVectors": {"dim": 8}}


def roles(status):
    return [(each.role, each.share, each.shards, each.model) for each in status.sets]


def reason(status):
    return find(status.conditions, "Ready").reason


def a_change(rng):
    path = "/models/" + rng.choice(["a", "b", "c", "bad"])
    return rng.choice(
        [
            {"shards": rng.randint(1, 3)},
            {"replicas": rng.randint(1, 2)},
            {"device": rng.choice(["cpu", "gpu"])},
            {"image": rng.choice(["one", "two", "bad"])},
            {"attributes": {f"a{rng.randrange(99)}": "string"}},
            {"model": {"path": path}},
            {"model": {"path": path, "canary": None}, "shards": rng.randint(1, 3)},
            {"model": {"canary": {"path": path, "share": rng.choice([0, 10, 100])}}},
            {"model": {"canary": None}},
        ]
    )


def assert_serving(cluster):
    """A stopping router still answers, so what it uses must be there too."""
    assert any(map(is_ready, cluster.of("router")))
    indexed = {label(pod, GENERATION) for pod in cluster.of("indexer") if is_ready(pod)}
    for router in (pod for pod in cluster.of("router") if "status" in pod):
        assert any(map(cluster.is_covered, routes_of(router)))
        covered = filter(cluster.is_covered, routes_of(router))
        assert {name.partition("-")[2] or OWN_VECTORS for name in covered} <= indexed
        assert all(
            ("ConfigMap", volume["configMap"]["name"]) in cluster.children
            for volume in router["spec"]["volumes"]
            if "configMap" in volume
        )


@pytest.mark.parametrize("seed", range(12))
def test_any_changes_with_kills_at_any_step_keep_serving_and_converge(seed):
    rng, cluster = random.Random(seed), Simulation(model=A)
    cluster.settle()
    views = [cluster.view()]
    for _ in range(150):
        if rng.random() < 0.12:
            cluster.change(**a_change(rng))
        views = [*views[-3:], cluster.view()]
        cluster.operate(rng.choice(views), rng.choice([0, 1, 2, 5, None, None]))
        cluster.control(lambda: rng.random() < 0.7)
        assert_serving(cluster)
    cluster.change(image="last", model=B | {"canary": None})
    status = cluster.settle()
    assert (reason(status), roles(status)) == ("Ready", [("Main", 100, cluster.index.spec.shards, B["path"])])
    assert cluster.children.keys() == build(cluster.index, [Member.of(status.sets[0])]).keys()


@pytest.mark.parametrize("seed", range(6))
def test_callers_vectors_always_meet_the_ads_own_while_models_come_and_go(seed):
    rng, cluster = random.Random(seed), Simulation()
    cluster.settle()
    views = [cluster.view()]
    for _ in range(120):
        if rng.random() < 0.12:
            change = rng.choice([a_change(rng), a_change(rng), {"model": None}])
            if change.get("model"):
                change |= {"dim": 16, "model": A | OWN | change["model"]}
            cluster.change(**change | ({"dim": 8} if change == {"model": None} else {}))
        views = [*views[-3:], cluster.view()]
        cluster.operate(rng.choice(views), rng.choice([0, 1, 2, 5, None, None]))
        cluster.control(lambda: rng.random() < 0.7)
        assert_serving(cluster)
        for router in (pod for pod in cluster.of("router") if "status" in pod):
            (own,) = (name for name in routes_of(router) if "-" not in name)
            assert cluster.is_covered(own)


def test_a_model_is_adopted_and_given_up_without_restarting_a_node_that_serves():
    def roles_after(**change):
        cluster.change(**change)
        return [(role, share, model) for role, share, _, model in roles(cluster.settle())]

    cluster, own = Simulation(), ("Vectors", 100, None)
    cluster.settle()
    before = cluster.of("node") + cluster.of("indexer")
    bad = {"path": "/models/bad", "canary": B}
    waiting = [("Main", 100, None), ("Starting", 0, bad["path"]), ("Starting", 0, B["path"])]
    assert roles_after(dim=16, model=bad | OWN) == waiting
    assert roles_after(model=A) == [("Main", 90, A["path"]), ("Canary", 10, B["path"]), own]
    assert all(pod in cluster.pods.values() for pod in before)
    assert f"{SET}={cluster.index.main.name}" in cluster.index.status.selector.split(",")
    assert roles_after(model={"ownVectors": None, "canary": None}) == [("Main", 100, A["path"])]
    assert roles_after(model=OWN) == [("Main", 100, A["path"]), own]
    before = [pod for pod in cluster.of("node") if label(pod, SET) == "cpu1"]
    assert roles_after(dim=8, model=None) == [("Main", 100, None)]
    assert (reason(cluster.index.status), cluster.of("node")) == ("Ready", before)


def test_an_index_is_not_serving_while_only_one_kind_of_request_is_answered():
    cluster = Simulation(model=A | OWN)
    assert find(cluster.settle().conditions, "Serving").status == "True"
    cluster.children["Deployment", "ads-cpu1-0"] |= {"status": {}}
    cluster.operate()
    assert find(cluster.index.status.conditions, "Serving").status == "False"


def test_neither_a_deleted_indexs_children_nor_deployments_without_pods_make_an_index_ready():
    cluster = Simulation()
    cluster.settle()
    assert (
        reason(cluster.planner.plan(cluster.index, dataclasses.replace(cluster.view(), all_pods=[])).status)
        != "Ready"
    )
    cluster.resource, cluster.planner = (
        merged(cluster.resource, {"metadata": {"uid": "new"}, "status": None}),
        Planner(),
    )
    cluster.operate(most=0)
    assert reason(cluster.index.status) == "Progressing"


def test_a_set_that_never_gets_ready_leaves_the_old_one_as_it_was():
    cluster = Simulation(model=A, resources={"limits": {"memory": "8Gi"}})
    cluster.settle()
    before = cluster.of("node") + cluster.of("router")
    cluster.change(model={"path": "/models/bad"}, shards=2, resources={"limits": {"memory": "4Gi"}})
    status = cluster.settle()
    assert roles(status) == [("Main", 100, 1, A["path"]), ("Starting", 0, 2, "/models/bad")]
    assert [each.status for each in status.conditions] == ["False", "True", "False"]
    assert all(pod in cluster.pods.values() for pod in before)


def test_a_first_set_that_never_served_makes_way_at_once():
    cluster = Simulation(model={"path": "/models/bad"}, device="gpu")
    cluster.settle()
    cluster.change(model=A)
    cluster.operate()
    assert len({label(child, SET) for child in cluster.children.values()} - {None}) == 1


def test_a_rollback_does_not_wait_for_new_shards():
    cluster = Simulation(model=A | {"canary": B})
    cluster.settle()
    cluster.change(model={"canary": None}, shards=2)
    cluster.operate()
    expected = [("Main", 100, 1, A["path"]), ("Starting", 0, 2, A["path"]), ("Leaving", 0, 1, B["path"])]
    assert roles(cluster.index.status) == expected


def test_an_autoscaler_can_relieve_the_old_set_while_a_new_one_starts():
    def replicas_after(**change):
        cluster.change(**change)
        return [each.settings["replicas"] for each in cluster.settle().sets]

    cluster = Simulation(replicas=2)
    cluster.settle()
    assert replicas_after(shards=2, replicas=3, image="bad") == [2, 3]
    assert replicas_after(replicas=4) == [4, 4]
    assert replicas_after(replicas=1) == [4, 1]


def test_only_sets_that_serve_have_budgets():
    def budgets_after(**change):
        cluster.change(**change)
        cluster.settle()
        return {name for kind, name in cluster.children if kind == "PodDisruptionBudget"} - {"ads-routers"}

    cluster = Simulation(replicas=2, image="bad")
    assert budgets_after() == set()
    assert budgets_after(image=None) == budgets_after(device="gpu", gpuImage="bad") == {"ads-cpu1-0"}
    assert budgets_after(gpuImage=None) == {"ads-gpu1-0"}


def test_an_autoscaler_judges_by_the_set_with_the_most_requests():
    status = Simulation(model=A | {"canary": B | {"share": 100}}).settle()
    assert f"{SET}={status.sets[1].name}" in status.selector.split(",")


def test_what_is_not_needed_goes_but_for_a_users_copy_of_a_child():
    cluster = Simulation(replicas=2)
    cluster.settle()
    service = cluster.children["Service", "ads"]
    cluster.children["Service", "ads-public"] = merged(service, {"metadata": {"name": "ads-public"}})
    before = set(cluster.children)
    cluster.change(replicas=1)
    cluster.settle()
    assert before - cluster.children.keys() == {("PodDisruptionBudget", "ads-cpu1-0")}


def test_a_pod_that_waits_for_a_stopping_ones_gpu_is_no_problem():
    cluster = Simulation(device="gpu", replicas=2)
    cluster.settle()
    old, new = cluster.of("node")
    unplaced = {"type": "PodScheduled", "reason": "Unschedulable", "message": "Insufficient nvidia.com/gpu"}
    cluster.pods[name_of(new)] = new | {"status": {"conditions": [unplaced]}}
    assert worst_problem(cluster.view()).reason == "NoFreeGpu"
    cluster.stop(old)
    assert worst_problem(cluster.view()) is None


@pytest.mark.parametrize(("host", "expected"), [("b", "VolumeNotShared"), ("a", None), (None, None)])
def test_a_claim_that_a_second_host_cannot_mount_is_named(host, expected):
    cluster = Simulation(replicas=2, snapshots={"claimName": "disk"})
    cluster.settle()
    for pod, place, phase in zip(cluster.of("node"), ("a", host), ("Running", "Pending"), strict=True):
        cluster.pods[name_of(pod)] = merged(pod, {"spec": {"nodeName": place}, "status": {"phase": phase}})
    assert worst_problem(cluster.view()) is None
    problem = worst_problem(dataclasses.replace(cluster.view(), unshared_claims={"disk"}))
    assert (problem and problem.reason) == expected


def test_a_lost_status_costs_no_set_that_routers_use():
    cluster = Simulation(model=A)
    cluster.settle()
    cluster.change(model={"path": "/models/bad"})
    del cluster.resource["status"]
    cluster.settle()
    assert_serving(cluster)


def test_a_router_on_a_lost_host_holds_the_old_set_only_for_a_while():
    cluster = Simulation()
    cluster.settle()
    cluster.stop(lost := cluster.of("router")[0])
    lost = cluster.pods[name_of(lost)]
    cluster.change(shards=2)
    for _ in range(20):
        cluster.pods[name_of(lost)] = lost
        cluster.operate()
        cluster.control()
    cluster.pods[name_of(lost)] = lost
    assert [each.role for each in cluster.planner.plan(cluster.index, cluster.view()).status.sets] == [
        "Main",
        "Leaving",
    ]
    cluster.now += timedelta(minutes=2)
    assert [each.role for each in cluster.planner.plan(cluster.index, cluster.view()).status.sets] == ["Main"]


def hear(cluster, set_name, **reading):
    for pod in (pod for pod in cluster.of("node") if label(pod, SET) == set_name):
        cluster.readings[name_of(pod)] = Reading(**{"ready": True, "ads": 5, "staleness_s": 0.2} | reading)


def test_routers_move_only_to_a_set_that_is_as_fresh():
    cluster = Simulation()
    cluster.settle()
    hear(cluster, "cpu1")
    cluster.change(shards=2)
    assert [each.role for each in cluster.settle().sets] == ["Main", "Starting"]
    hear(cluster, "cpu2", staleness_s=40)
    assert [each.role for each in cluster.settle().sets] == ["Main", "Starting"]
    cluster.readings.clear()  # the old set is too busy to answer a survey
    hear(cluster, "cpu2", staleness_s=40)
    assert [each.role for each in cluster.settle().sets] == ["Main", "Starting"]
    hear(cluster, "cpu2")
    assert roles(cluster.settle()) == [("Main", 100, 2, None)]


@pytest.mark.parametrize(
    ("limit_s", "behind_s", "expected"),
    [(60, 31, "Stale"), (60, 29, "Ready"), (600, 31, "Ready"), (4, 3, "Ready")],
)
def test_lag_is_reported_before_nodes_refuse(limit_s, behind_s, expected):
    cluster = Simulation(nodes={"maxStalenessSeconds": limit_s})
    cluster.settle()
    hear(cluster, "cpu1", staleness_s=behind_s)
    assert reason(cluster.settle()) == expected


def test_a_new_attribute_restarts_no_node_and_is_ready_once_all_know_it():
    cluster = Simulation(shards=2)
    cluster.settle()
    hear(cluster, "cpu2", names=1)
    before = cluster.of("node") + cluster.of("router")
    cluster.change(attributes={"age": "integer"})
    assert "learn the new attributes" in find(cluster.settle().conditions, "Ready").message
    hear(cluster, "cpu2", names=2)
    assert reason(cluster.settle()) == "Ready"
    assert cluster.of("node") + cluster.of("router") == before


def test_figures_are_written_only_on_a_real_change_and_at_a_bounded_rate():
    cluster = Simulation(shards=2, replicas=2)
    cluster.settle()
    hear(cluster, "cpu2", model="ranker-1")
    status = cluster.settle()
    assert (status.ads, status.lag_seconds, status.model) == (10, 0, "ranker-1")
    hear(cluster, "cpu2", ads=6, model="ranker-1")
    assert not cluster.operate()
    cluster.now += timedelta(seconds=10)
    assert cluster.settle().ads == 12
    cluster.now += timedelta(hours=1)
    hear(cluster, "cpu2", ads=6, staleness_s=0.9, model="ranker-1")
    assert not cluster.operate()


def refusal(**change):
    """An indexer's, when its log was written with another spec."""
    spec = {"dim": 8, "attributes": {"age": "integer"}}
    with pytest.raises(InvalidInput) as caught:
        Schema.of(parse_spec(spec)).widening(parse_spec(spec | change))
    return caught.value


@pytest.mark.parametrize(
    ("ended", "expected", "words"),
    [
        ({"reason": "OOMKilled"}, "OutOfMemory", "add shards"),
        ({"message": "log\nError: Kafka at a:1 is unreachable: refused\n"}, "KafkaUnreachable", "a:1"),
        ({"message": "Error: /models/a: not a bundle"}, "BadModel", "not a bundle"),
        (
            {"message": "Error: model a cannot encode 2 ...; with --accept-partial"},
            "UnfitAds",
            "acceptPartial",
        ),
        ({"message": f"Error: {refusal(dim=4)}"}, "OtherLog", "kafka.topicPrefix"),
        ({"message": f"Error: {refusal(attributes={'age': 'string'})}"}, "OtherLog", "age"),
        ({"message": "Error: topic t has cleanup.policy=delete"}, "Crashing", "cleanup.policy"),
        ({"message": "Traceback\nKeyError: 'hunter2'", "exitCode": 1}, "Crashing", "status 1; see"),
    ],
)
def test_a_pods_end_is_explained(ended, expected, words):
    cluster = Simulation(model=A)
    cluster.settle()
    (pod,) = cluster.of("indexer")
    cluster.pods[name_of(pod)] = pod | {
        "status": {"containerStatuses": [{"lastState": {"terminated": ended}}]}
    }
    cluster.operate()
    degraded = find(cluster.index.status.conditions, "Degraded")
    assert (degraded.status, degraded.reason) == ("True", expected)
    assert words in degraded.message and "hunter2" not in degraded.message


def test_a_node_that_is_never_ready_is_quoted_though_its_name_was_cut_short():
    cluster = Simulation()
    cluster.settle()
    cluster.pods["ads-cpu1x7k2p"] = merged(cluster.of("node")[0], {"metadata": {"name": "ads-cpu1x7k2p"}})
    cluster.readings["ads-cpu1x7k2p"] = Reading(False, 0, "replaying the log")
    late = {"type": "Progressing", "reason": "ProgressDeadlineExceeded"}
    cluster.children["Deployment", "ads-cpu1-0"] |= {"status": {"conditions": [late]}}
    assert worst_problem(cluster.view())[::2] == ("NotReadyInTime", "replaying the log")


def test_a_problem_whose_words_keep_changing_is_written_once():
    cluster = Simulation()
    cluster.settle()
    for seconds in (61, 62, 63):
        hear(cluster, "cpu1", ready=False, staleness_s=None, problem=f"stale by {seconds} s")
        assert cluster.operate() == (seconds == 61)
    assert reason(cluster.index.status) == "Stale"
