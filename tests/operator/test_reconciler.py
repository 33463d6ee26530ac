"""The reconciler, with an API server that accepts everything."""

import asyncio

import msgspec
import pytest

from mirach_operator.children.names import DIGEST
from mirach_operator.kinds import DEPLOYMENT, INDEX, POD
from mirach_operator.planning.view import Problem, Reading, annotation, name_of
from mirach_operator.running import inspector
from mirach_operator.running.api import Refused, Secret
from mirach_operator.running.mirror import Mirror
from mirach_operator.running.reconciler import Reconciler
from tests.operator.resources import merged
from tests.operator.simulation import IMAGES, Simulation

KEY = "team", "ads"
SECRETS = {
    "kafka": {"propertiesSecret": {"name": "kafka", "key": "a"}, "fileSecrets": ["authority"]},
    "redis": {"urlSecret": {"name": "redis", "key": "a"}},
    "tls": {"secretName": "tls"},
}


class AcceptingApi:
    def __init__(self, **fields):
        self.version, self.statuses, self.mirror, self.secrets = 1, [], Mirror(lambda *_: None), {}
        self.mirror.note(INDEX, asyncio.run(self.create(INDEX, Simulation(**fields).resource)))

    def operator(self, **readings):
        return Reconciler(self, self.mirror, {KEY: readings}, IMAGES)

    def templates(self):
        return {
            name_of(each): annotation(each["spec"]["template"], DIGEST)
            for each in self.mirror.of(DEPLOYMENT, KEY)
        }

    async def get(self, kind, namespace, name):
        return self.mirror.index((namespace, name))

    async def create(self, kind, body):
        self.version += 1
        metadata = {"uid": f"u{self.version}", "generation": 1} | body["metadata"]
        return body | {"metadata": metadata | {"resourceVersion": str(self.version)}}

    replace = create

    async def replace_status(self, kind, resource, status):
        self.statuses.append(status.conditions[0].reason)
        return await self.create(kind, resource | {"status": msgspec.to_builtins(status)})

    async def secret(self, namespace, name, *keys):
        if isinstance(found := self.secrets.get(name, Secret(name, {"a": b"first"})), Refused):
            raise found
        return found

    async def announce(self, resource, event):
        pass


def take_turns(*operators):
    for operator in 5 * operators:
        asyncio.run(operator.step(KEY))


def test_two_that_have_heard_different_things_do_not_keep_correcting_each_other():
    api, cluster = AcceptingApi(), Simulation()
    cluster.settle()
    (node,) = cluster.of("node")
    api.mirror.note(POD, asyncio.run(api.create(POD, merged(node, {"metadata": {"namespace": "team"}}))))
    take_turns(api.operator(**{name_of(node): Reading(False, 0, "stale by 61 s")}), api.operator())
    assert api.statuses == ["Stale", "Progressing"]


@pytest.mark.parametrize(
    ("name", "now", "rolled"),
    [
        ("kafka", Secret("kafka", {"a": b"second"}), {"ads-cpu1-0", "ads-indexers"}),
        ("authority", Secret("authority", {"a": b"second"}), {"ads-cpu1-0", "ads-indexers"}),
        ("redis", Secret("redis", {"a": b"second"}), {"ads-routers"}),
        ("tls", Secret("tls", {"a": b"second"}), set()),
        ("kafka", Problem("MissingSecret", "Secret kafka does not exist"), set()),
        ("redis", Refused(403, "forbidden"), set()),
    ],
)
def test_a_changed_secret_rolls_the_pods_that_read_it_and_a_lost_one_rolls_none(
    monkeypatch, name, now, rolled
):
    monkeypatch.setattr(inspector, "_HEALTHY_S", 0)
    api = AcceptingApi(**SECRETS)
    take_turns(operator := api.operator())
    before, api.secrets[name] = api.templates(), now
    take_turns(operator)
    assert {each for each, _ in api.templates().items() - before.items()} == rolled


def test_an_operator_that_read_a_secret_earlier_does_not_roll_its_pods_back():
    api = AcceptingApi(**SECRETS)
    take_turns(first := api.operator())
    before, api.secrets["redis"] = api.templates(), Secret("redis", {"a": b"second"})
    take_turns(api.operator())
    after = api.templates()
    take_turns(first)
    assert before != after == api.templates()


def test_equal_passwords_do_not_give_equal_fingerprints():
    found = []
    for uid in "ab":
        api = AcceptingApi(**SECRETS)
        api.secrets["redis"] = Secret(uid, {"a": b"hunter2"})
        take_turns(api.operator())
        found.append(api.mirror.index(KEY)["status"]["secrets"]["redis"])
    assert found[0] != found[1]
