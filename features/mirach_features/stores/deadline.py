"""Redis commands that return by a deadline, whatever the server or the network does.

redis-py's timeouts apply to each system call, so a name look-up, a handshake or a reply that trickles in can
add up to any length. Here redis-py only opens connections, on another thread.
"""

import os
import ssl
import threading
import time
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import hiredis
import redis

_CHUNK_BYTES = 1 << 18


class DeadlineClient:
    def __init__(self, pool: redis.ConnectionPool) -> None:
        self._pool = pool
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._idle: deque[_Line] = deque()
        self._lock = threading.Lock()
        self._opening: tuple[Future[None], float] | None = None
        self._pid = os.getpid()

    def call(self, command: tuple[Any, ...], timeout_s: float) -> Any:
        """For commands that can be repeated. Raises TimeoutError, another OSError, or a RedisError."""
        if self._pid != os.getpid():  # forked: on a shared connection, a process would get another's replies
            self._start_afresh()
        deadline, request = time.monotonic() + timeout_s, hiredis.pack_command(command)
        has_opened = False
        while True:
            try:
                line = self._idle.pop()
            except IndexError:
                self._await_line(deadline, timeout_s)
                has_opened = True
                continue
            try:
                reply = line.exchange(request, deadline)
            except BaseException as error:
                line.connection.disconnect()  # its reply may yet come, and must not answer another request
                if isinstance(error, ConnectionError | ssl.SSLEOFError) and not has_opened:
                    continue  # the server closed it while it was idle
                raise
            self._idle.append(line)
            if isinstance(reply, redis.RedisError):
                raise reply
            return reply

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().connection.disconnect()

    def _await_line(self, deadline: float, timeout_s: float) -> None:
        """Requests share one attempt. Once it is older than their timeout, they fail without waiting."""
        with self._lock:
            if self._opening is None or self._opening[0].done():
                self._opening = Future(), time.monotonic()
                threading.Thread(target=self._open, args=[self._opening[0]], daemon=True).start()
            opened, since = self._opening
        opened.result(min(deadline, since + timeout_s) - time.monotonic())

    def _open(self, opened: Future[None]) -> None:
        try:
            connection = self._pool.connection_class(**self._pool.connection_kwargs)
            connection.connect()
            self._idle.append(_Line(connection))
            opened.set_result(None)
        except Exception as error:
            opened.set_exception(error)


class _Line:
    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self._socket = connection._sock
        self._parser = hiredis.Reader(protocolError=redis.InvalidResponse, replyError=redis.ResponseError)
        self._chunk: Any = bytearray(_CHUNK_BYTES)

    def exchange(self, request: bytes, deadline: float) -> Any:
        """Past the deadline it still takes what has arrived: the delay may have been this process's own."""
        try:
            self._socket.settimeout(max(deadline - time.monotonic(), 0))
            self._socket.sendall(request)
            while (reply := self._parser.gets()) is False:
                self._socket.settimeout(max(deadline - time.monotonic(), 0))
                if not (length := self._socket.recv_into(self._chunk)):
                    raise ConnectionResetError("the server closed the connection")
                self._parser.feed(self._chunk, 0, length)
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            raise TimeoutError from None
        return reply
