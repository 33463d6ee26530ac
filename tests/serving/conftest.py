import pytest

from tests.serving.cluster import Cluster


@pytest.fixture
def cluster():
    with Cluster() as cluster:
        yield cluster
