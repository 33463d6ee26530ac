import numpy as np
import pytest

from mirach import Index
from tests.gpu.devices import IS_INTERPRETED, require_gpu
from tests.gpu.sanitizer import sanitize


@pytest.fixture(autouse=True)
def _gpu(request, monkeypatch):
    require_gpu(request)
    if IS_INTERPRETED:
        sanitize(monkeypatch)


class Twins:
    """The same ads on the gpu and reference backends. It notes the name of each kernel that is launched."""

    def __init__(self, dim, attributes=None, labels=None, **settings):
        self.gpu, self.reference = (Index(dim, attributes, labels, name) for name in ("gpu", "reference"))
        self.backend, self.launched = self.gpu.shard._backend, []
        device, launch = self.backend.device, self.backend.device.launch
        device.settings = device.settings._replace(**settings)

        def noting(kernel, *arguments, **constants):
            self.launched.append(kernel.__name__)
            launch(kernel, *arguments, **constants)

        device.launch = noting

    def apply(self, records):
        for index in (self.gpu, self.reference):
            assert index.apply(records).rejected == []

    def check(self, *requests):
        self.launched.clear()
        replies = self.gpu.search_many(requests)
        for reply, expected in zip(replies, self.reference.search_many(requests), strict=True):
            for name in expected.paths or [None]:
                ours, theirs = (each.paths[name] if name else each for each in (reply, expected))
                assert (ours.eligible, ours.ids, ours.funnel) == (theirs.eligible, theirs.ids, theirs.funnel)
                np.testing.assert_allclose(ours.scores, theirs.scores, rtol=1e-9, atol=1e-300)
        return replies


@pytest.fixture
def twins():
    return Twins
