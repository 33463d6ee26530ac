"""A Redis server: the one on PATH, or else conda-forge's."""

import shutil
import signal
from contextlib import contextmanager

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.services.process import HOST, Service, conda_programs, free_ports


class Redis(Service):
    """`options` are redis-server's own, such as `"--appendonly", "yes"` for data that outlives a restart."""

    def __init__(self, *options):
        self.program = (
            shutil.which("redis-server") or conda_programs("redis", "redis-server") / "redis-server"
        )
        super().__init__()
        self.options = options
        (self.port,) = free_ports(1)
        self.url = f"redis://{HOST}:{self.port}/0"

    def command(self):
        return [self.program, "--bind", HOST, "--port", self.port, "--save", "", *self.options]

    def client(self):
        return redis.Redis(HOST, self.port, retry=Retry(NoBackoff(), 0))

    def is_ready(self):
        try:
            with self.client() as client:
                return client.ping()
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False

    @contextmanager
    def frozen(self):
        """Connections stay open, and nothing is answered."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)
