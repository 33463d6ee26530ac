import asyncio

import msgspec

from mirach_operator.kinds import INDEX
from mirach_operator.planning.view import Problem
from mirach_operator.running.mirror import Mirror
from mirach_operator.running.reconciler import Reconciler
from mirach_operator.running.surveyor import Survey
from tests.operator.simulation import IMAGES, Simulation

KEY = "team", "ads"


class AcceptingApi:
    def __init__(self):
        self.version, self.statuses = 1, []

    async def create(self, kind, body):
        self.version += 1
        metadata = {"uid": f"u{self.version}", "generation": 1} | body["metadata"]
        return body | {"metadata": metadata | {"resourceVersion": str(self.version)}}

    async def replace_status(self, kind, resource, status):
        self.statuses.append(status.conditions[0].reason)
        return await self.create(kind, resource | {"status": msgspec.to_builtins(status)})

    async def announce(self, resource, event):
        pass


def test_two_that_have_heard_different_things_do_not_keep_correcting_each_other():
    api, mirror = AcceptingApi(), Mirror(lambda *_: None)
    heard = [[Problem("MissingSecret", "Secret a does not exist")], []]
    operators = [Reconciler(api, mirror, {KEY: Survey({}, each, 0)}, IMAGES) for each in heard]

    async def take_turns():
        mirror.note(INDEX, await api.create(INDEX, Simulation().resource))
        for operator in 10 * operators:
            await operator.step(KEY)

    asyncio.run(take_turns())
    assert api.statuses == ["MissingSecret", "Progressing"]
