import pytest

from mirach import Index
from mirach.adapters import ATTRIBUTES, LABELS


@pytest.fixture
def index_of():
    """An index of ads numbered from 0, each worth an eCPM of 100 unless it says otherwise."""

    def build(ads, attributes=ATTRIBUTES):
        index = Index(dim=2, attributes=attributes, labels=LABELS, backend="cpu", threads=1)
        plain = {"targeting": "true", "embedding": [1.0, 0.0], "bid": 100, "bid_type": "cpm"}
        report = index.apply({"id": number, **plain, **ad} for number, ad in enumerate(ads))
        assert [rejection.reason for rejection in report.rejected] == []
        return index

    return build


@pytest.fixture
def user():
    return {"k": 100, "now": "2027-06-01T00:00:00Z", "experts": {"values": [[1.0, 0.0]]}}
