"""Quiets Kafka's clients: a process has many, and in an outage each reports every attempt to connect."""

import logging
import re
import time

_REPEAT_S = 30
_REMEMBERED = 1000
# An aborted transaction, which the writer reports itself; a setting that we chose; a broker's first seconds.
_ROUTINE = re.compile(r"^TXNERR |^CONFWARN .*enable\.gapless\.guarantee|Coordinator load in progress")
_INCIDENTAL = re.compile(r"\[.*?\]|\(after .*|\S+: (?=\D)")  # the client, its thread and its timings


class Chatter(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._said_s: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.INFO:
            return True
        text, now_s = record.getMessage(), time.monotonic()
        gist = _INCIDENTAL.sub("", text)
        if _ROUTINE.search(text) or now_s < self._said_s.get(gist, -_REPEAT_S) + _REPEAT_S:
            return False
        if len(self._said_s) > _REMEMBERED:
            self._said_s = {}
        self._said_s[gist] = now_s
        return True
