import pytest

from mirach_features import MemoryStore
from mirach_features.stores.redis import RedisStore


@pytest.fixture(params=["memory", "redis"])
def store(request):
    with (
        MemoryStore()
        if request.param == "memory"
        else RedisStore(request.getfixturevalue("redis_url")) as opened
    ):
        yield opened
