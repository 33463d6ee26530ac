"""Services that the whole run shares. A test that stops or kills one starts its own instead."""

import pytest

from tests.services.kafka import Kafka
from tests.services.process import required
from tests.services.redis import Redis


@pytest.fixture(scope="session")
def kafka():
    with required(), Kafka() as broker:
        yield broker


@pytest.fixture(scope="session")
def redis_server():
    with required(), Redis() as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    """The shared server, emptied."""
    with redis_server.client() as client:
        client.flushall()
    return redis_server.url
