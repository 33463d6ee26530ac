"""A task for each index, so that one that is stuck holds up no other."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

import aiohttp

from mirach_operator.running.api import Refused
from mirach_operator.running.mirror import Key

# Changes come in bursts. The more indexes there are, the more it pays to gather them into one step.
_GATHER_S, _MOST_GATHER_S = 0.01, 0.5
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.5, 30.0
_log = logging.getLogger("mirach.operator")


class _Worker(NamedTuple):
    woken: asyncio.Event
    hurried: asyncio.Event
    task: asyncio.Task


class Workers:
    """`step` returns the seconds until it is due again unless woken, or None to run only when woken."""

    def __init__(self, step: Callable[[Key], Awaitable[float | None]], started: asyncio.Event) -> None:
        self._step, self._started = step, started
        self._running: dict[Key, _Worker] = {}

    def wake(self, key: Key, is_urgent: bool = False) -> None:
        if key not in self._running:
            woken, hurried = asyncio.Event(), asyncio.Event()
            self._running[key] = _Worker(woken, hurried, asyncio.create_task(self._work(key, woken, hurried)))
        self._running[key].woken.set()
        if is_urgent:
            self._running[key].hurried.set()

    async def stop(self) -> None:
        tasks = [worker.task for worker in self._running.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _work(self, key: Key, woken: asyncio.Event, hurried: asyncio.Event) -> None:
        await self._started.wait()
        retry_s = _FIRST_RETRY_S
        while True:
            woken.clear()
            hurried.clear()
            try:
                delay_s, retry_s = await self._step(key), _FIRST_RETRY_S
            except Exception as error:
                is_expected = isinstance(error, Refused | aiohttp.ClientError | OSError)
                _log.warning("%s/%s will be tried again: %r", *key, error, exc_info=not is_expected)
                delay_s, retry_s = retry_s, min(2 * retry_s, _LONGEST_RETRY_S)
            await _wait(hurried, min(_GATHER_S * len(self._running), _MOST_GATHER_S))
            if delay_s is None and not woken.is_set():
                del self._running[key]
                return
            await _wait(woken, delay_s)


async def _wait(event: asyncio.Event, most_s: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(most_s):
            await event.wait()
