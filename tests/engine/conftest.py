import pytest

from mirach import Index

BACKENDS = ["reference", "cpu"]


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture
def new_index(backend):
    def build(dim=2, attributes=None, labels=None, **options):
        return Index(dim, attributes, labels, backend=backend, **options)

    return build
