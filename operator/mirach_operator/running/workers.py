"""A task for each index, so that one that is stuck holds up no other."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

import aiohttp

from mirach_operator.running.api import Refused
from mirach_operator.running.mirror import Key

# Changes come in bursts. The more indexes there are, the more it pays to gather them into one step.
_GATHER_S, _MOST_GATHER_S = 0.01, 0.25
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.5, 30.0
_log = logging.getLogger("mirach.operator")


class Workers:
    """`step` returns the seconds until it is due again unless woken, or None to run only when woken."""

    def __init__(self, step: Callable[[Key], Awaitable[float | None]], started: asyncio.Event) -> None:
        self._step, self._started = step, started
        self._running: dict[Key, tuple[asyncio.Event, asyncio.Task]] = {}

    def wake(self, key: Key) -> None:
        if key not in self._running:
            woken = asyncio.Event()
            self._running[key] = woken, asyncio.create_task(self._work(key, woken))
        self._running[key][0].set()

    async def stop(self) -> None:
        tasks = [task for _, task in self._running.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _work(self, key: Key, woken: asyncio.Event) -> None:
        await self._started.wait()
        retry_s = _FIRST_RETRY_S
        while True:
            woken.clear()
            try:
                delay_s, retry_s = await self._step(key), _FIRST_RETRY_S
            except Exception as error:
                is_expected = isinstance(error, Refused | aiohttp.ClientError | OSError)
                _log.warning("%s/%s will be tried again: %r", *key, error, exc_info=not is_expected)
                delay_s, retry_s = retry_s, min(2 * retry_s, _LONGEST_RETRY_S)
            await asyncio.sleep(min(_GATHER_S * len(self._running), _MOST_GATHER_S))
            if delay_s is None and not woken.is_set():
                del self._running[key]
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(delay_s):
                    await woken.wait()
