"""Services that the whole run shares. A test that stops or kills one starts its own instead.

Each fixture imports its own service, so that other tests run where the client packages are absent.
"""

import pytest

from tests.services.process import required


@pytest.fixture(scope="session")
def kafka():
    from tests.services.kafka import Kafka

    with required(), Kafka() as broker:
        yield broker


@pytest.fixture(scope="session")
def redis_server():
    from tests.services.redis import Redis

    with required(), Redis() as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    """The shared server, emptied."""
    with redis_server.client() as client:
        client.flushall()
    return redis_server.url
