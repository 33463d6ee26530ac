import asyncio

from mirach_operator.running import workers


def test_changes_are_gathered_but_an_urgent_one_does_not_wait(monkeypatch):
    monkeypatch.setattr(workers, "_GATHER_S", 3600)
    monkeypatch.setattr(workers, "_MOST_GATHER_S", 3600)
    steps = []

    async def step(key):
        steps.append(key)

    async def count_steps():
        (started := asyncio.Event()).set()
        pool, counts = workers.Workers(step, started), []
        for is_urgent in (False, False, False, True):
            pool.wake(("team", "ads"), is_urgent)
            for _ in range(10):
                await asyncio.sleep(0)
            counts.append(len(steps))
        await pool.stop()
        return counts

    assert asyncio.run(count_steps()) == [1, 1, 1, 2]
