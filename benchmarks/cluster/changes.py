"""One index goes through every kind of change, as real processes, while each reply is checked.

It has mutual TLS, Secrets for Kafka and Redis, and snapshots on a claim. A smoke run has no model.
"""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing

import trustme

from benchmarks.cluster.traffic import Traffic
from benchmarks.cluster.worths import DIM, MODEL_DIM, ModelWorths, Worths
from benchmarks.report import Report
from mirach import Client, Reply, Tls
from tests.operator.resources import index
from tests.operator.site import IMAGE, Applied, Operator, installed_cluster
from tests.services.kafka import Kafka
from tests.services.kubelet import Kubelet
from tests.services.kubernetes import Kubernetes
from tests.services.process import wait_until
from tests.services.redis import Redis

_PATIENCE_S = 400


class Scenario:
    def __init__(self, cluster: Kubernetes, held: ExitStack, smoke: bool, seed: int) -> None:
        namespace = cluster.add_namespace()
        cluster.add_node("changes")
        self.kubelet = held.enter_context(
            Kubelet(cluster, lambda pod: pod["metadata"]["namespace"] == namespace)
        )
        self.operator = held.enter_context(Operator(cluster, f"--namespace={namespace}"))
        kafka, models = held.enter_context(Kafka()), self.kubelet.add_claim(namespace, "models")
        self.kubelet.add_claim(namespace, "snapshots")
        secrets = {"kafka": "client.id=benchmark\n"}
        fields = {
            "dim": DIM,
            "kafka": {"brokers": kafka.address, "topic": kafka.create_topic(partitions=2), "partitions": 6},
            "shards": 1 if smoke else 2,
            "routers": {"replicas": 1 if smoke else 2},
            "tls": {"secretName": "tls", "verifyClients": True},
            "snapshots": {"claimName": "snapshots"},
            "handoverSeconds": 1 if smoke else 5,
        }
        fields["kafka"]["propertiesSecret"] = {"name": "access", "key": "kafka"}
        if not smoke:
            secrets["redis"] = held.enter_context(Redis()).url
            fields["redis"] = {"urlSecret": {"name": "access", "key": "redis"}}
        worths = Worths(seed) if smoke else ModelWorths(seed, models, secrets["redis"])
        self.traffic = Traffic(kafka.address, fields["kafka"]["topic"], worths, seed)
        cluster.api.create("secrets", {"metadata": {"name": "access"}, "stringData": secrets}, namespace)
        self.index = Applied(cluster, index(**fields), namespace)
        held.callback(cluster.api.delete, "namespaces", namespace)
        wait_until(lambda: cluster.api.get("services", "ads", namespace), _PATIENCE_S, "the Service")
        address = self.kubelet.address(namespace, "ads")
        tls = self._issue_certificates(address.partition(":")[0])
        self.settle()
        self._clients = held.enter_context(ExitStack())  # they outlast the traffic
        held.enter_context(closing(self.traffic.start(self._clients.enter_context(Client(address, tls=tls)))))

    def settle(self, **change: object) -> None:
        if change:
            self.index.change(**change)
        try:
            self.index.until_reason("Ready", _PATIENCE_S)
        except TimeoutError as error:
            raise TimeoutError(f"{error}\n{self.kubelet.logs(self.index.namespace)}") from None

    def delete_pod(self, component: str) -> None:
        name = min(self.index.pods(component))
        self.index.api.delete("pods", name, self.index.namespace)
        wait_until(lambda: name not in self.index.pods(component), _PATIENCE_S)
        self.settle()

    def add_model(self) -> None:
        model = {"path": "a", "claimName": "models", "ownVectors": {"dim": DIM}}
        self.interrupt("Starting", dim=MODEL_DIM, model=model)
        self.traffic.with_vectors = [True, False]

    def drop_own_vectors(self) -> None:
        self.traffic.with_vectors = [False]
        self.settle(model={"ownVectors": None})

    def add_own_vectors(self) -> None:
        self.settle(replicas=1, model={"ownVectors": {"dim": DIM}})
        self.traffic.with_vectors = [True, False]

    def remove_model(self) -> None:
        self.traffic.with_vectors = [True]
        self.settle(dim=DIM, model=None)

    def remove_tls(self) -> None:
        """As its refusal advises."""
        old, spec = self.index, self.index.get()["spec"]
        spec["kafka"]["topicPrefix"] = old.status()["topicPrefix"]
        self.index = Applied(old.cluster, index("plain", **spec | {"tls": None}), old.namespace)
        self.settle()
        address = self.kubelet.address(old.namespace, "plain")
        self.traffic.client = self._clients.enter_context(Client(address))
        self.await_searches(2)
        old.delete()
        wait_until(lambda: not old.pods(), _PATIENCE_S)

    def await_searches(self, count: int) -> None:
        wanted = len(self.traffic.searches) + count
        wait_until(lambda: len(self.traffic.searches) >= wanted, _PATIENCE_S)

    def change_secret(self) -> None:
        index, before = self.index, self.index.status()["secrets"]
        index.api.patch("secrets", "access", {"stringData": {"kafka": "client.id=second\n"}}, index.namespace)
        index.until(lambda status: status["secrets"] != before, _PATIENCE_S)
        self.settle()

    def add_attribute(self) -> None:
        self.settle(attributes={"age": "integer"})
        self.traffic.uses_age = True

    def grow(self) -> None:
        self.interrupt("Starting", shards=2, attributes={"age": "integer"})
        self.traffic.uses_age = True

    def try_bad_model(self) -> None:
        self.index.change(model={"path": "absent"})
        conditions = self.index.until_reason("BadModel", _PATIENCE_S)["conditions"]
        assert conditions["Serving"]["status"] == "True" and "absent" in conditions["Ready"]["message"]
        self.settle(model={"path": "a"})

    def interrupt(self, *roles: str, **change: object) -> None:
        """Kills the operator as soon as some set has each of these roles."""
        self.index.change(**change)
        for role in roles:
            self.index.until(
                lambda status, role=role: role in (each["role"] for each in status["sets"]), _PATIENCE_S
            )
            self.operator.kill()
            self.operator.start()
        self.settle()

    def _issue_certificates(self, address: str) -> Tls:
        authority, namespace = trustme.CA(), self.index.namespace
        issued = authority.issue_cert(f"*.{namespace}.svc", address)
        parts = {
            "ca.crt": authority.cert_pem,
            "tls.crt": issued.cert_chain_pems[0],
            "tls.key": issued.private_key_pem,
        }
        texts = {name: part.bytes().decode() for name, part in parts.items()}
        self.index.api.create("secrets", {"metadata": {"name": "tls"}, "stringData": texts}, namespace)
        for name, text in texts.items():
            (self.operator.folder / name).write_text(text)
        return Tls(*(self.operator.folder / name for name in texts))


def _steps(it: Scenario, smoke: bool) -> list[tuple[str, Callable[[], None], set[str | None]]]:
    """Each with the models that must then answer."""
    if smoke:
        return [("Add an attribute and a shard, killing the operator", it.grow, {None})]
    both, promoted = ("Starting", "Leaving"), {"path": "b", "canary": None}
    return [
        ("Add a model beside the callers' vectors, killing the operator", it.add_model, {None, "a"}),
        ("Stop serving those vectors", it.drop_own_vectors, {"a"}),
        ("Update the image, with one replica", lambda: it.settle(image=f"{IMAGE}.1"), {"a"}),
        ("Scale from 1 to 2 replicas", lambda: it.settle(replicas=2), {"a"}),
        ("Delete a node's pod", lambda: it.delete_pod("node"), {"a"}),
        ("Delete a router's pod", lambda: it.delete_pod("router"), {"a"}),
        ("Change Kafka's Secret", it.change_secret, {"a"}),
        ("Add an attribute, and use it", it.add_attribute, {"a"}),
        ("Go from 2 to 3 shards, killing the operator twice", lambda: it.interrupt(*both, shards=3), {"a"}),
        ("Ask for a model that does not exist, and take that back", it.try_bad_model, {"a"}),
        ("Give a new model 50%", lambda: it.settle(model={"canary": {"path": "b", "share": 50}}), {"a", "b"}),
        ("Roll it back to 0%", lambda: it.settle(model={"canary": {"share": 0}}), {"a"}),
        ("Swap the model, killing the operator", lambda: it.interrupt("Leaving", model=promoted), {"b"}),
        ("Scale to 1 replica, and serve callers' vectors again", it.add_own_vectors, {None, "b"}),
        ("Remove the model", it.remove_model, {None}),
        ("Move to a second index on the same log, without TLS", it.remove_tls, {None}),
    ]


def run(report: Report, smoke: bool, seed: int) -> str:
    with installed_cluster() as cluster:
        return measure(report, cluster, smoke, seed)


def measure(report: Report, cluster: Kubernetes, smoke: bool, seed: int) -> str:
    with ExitStack() as held:
        scenario = Scenario(cluster, held, smoke, seed)
        searches = scenario.traffic.searches
        report.section("Changes under load, each until the index is Ready")
        for name, step, models in _steps(scenario, smoke):
            began_s, first = time.monotonic(), len(searches)
            step()
            took_s, last = time.monotonic() - began_s, len(searches)
            scenario.await_searches(26)
            replies = [each.reply for each in searches[last + 1 :] if isinstance(each.reply, Reply)]
            assert {reply.model and reply.model[0] for reply in replies} == models, (name, searches[-1])
            stalest_s = max(getattr(each.reply, "staleness_s", 0) for each in searches[first:])
            report.note(name, f"{took_s:.0f} s, {last - first:,} searches, at worst {stalest_s:.1f} s stale")
        scenario.index.until(lambda status: status.get("ads"))
        print(cluster.kubectl("get", "retrievalindexes", "--namespace", scenario.index.namespace))
        assert scenario.operator.complaints() == []
    failed = Counter(repr(each.reply) for each in searches if not isinstance(each.reply, Reply))
    answered = [each for each in searches if isinstance(each.reply, Reply)]
    wrong, updates = (
        Counter(filter(None, map(scenario.traffic.fault, answered))),
        sum(map(len, scenario.traffic.states)),
    )
    outdated = answered[0]._replace(sent_s=answered[-1].sent_s, received_s=answered[-1].received_s)
    assert scenario.traffic.fault(outdated), "the check must catch an old reply"
    report.section(f"{len(searches):,} searches and {updates:,} updates")
    report.at_most("Failed", failed.total(), 0, "")
    report.at_most("Wrong, against brute force", wrong.total(), 0, "")
    assert not (failed or wrong), (failed.most_common(5), wrong.most_common(5))
    return f"{len(searches):,} searches through every change, none failed or wrong"
