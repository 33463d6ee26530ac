import pytest

from tests.serving.cluster import Cluster


@pytest.fixture
def cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def bundles(tmp_path_factory):
    """The folders of two models, of different sizes."""
    from tests.model.bundles import tiny_bundle

    folder = tmp_path_factory.mktemp("bundles")
    return tiny_bundle(folder / "blue", 0, 8, "blue"), tiny_bundle(folder / "green", 1, 12, "green")
