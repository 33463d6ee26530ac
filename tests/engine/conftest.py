import pytest

from mirach import Index
from tests.gpu.devices import require_gpu

BACKENDS = ["reference", "cpu", "gpu"]


@pytest.fixture(params=BACKENDS)
def backend(request):
    if request.param == "gpu":
        require_gpu(request)
    return request.param


@pytest.fixture
def new_index(backend):
    def build(dim=2, attributes=None, labels=None, **options):
        return Index(dim, attributes, labels, backend=backend, **options)

    return build
