import numpy as np
import pytest

from mirach import Index
from mirach_node.search.planner import plan
from mirach_protocol.requests import parse_request


@pytest.mark.parametrize("dim", [24, 200])
def test_fp16_scores_follow_the_floats_more_closely_than_int8(dim):
    from mirach_kernels.gpu.device import open_device
    from mirach_kernels.gpu.halves import half_backend, halves

    random = np.random.default_rng(dim)
    vectors, experts = (random.normal(0, 0.3, (rows, dim)).astype(np.float32) for rows in (1500, 6))
    index, half = Index(dim, backend="reference"), half_backend(open_device(), vectors.__getitem__)
    index.apply({"id": id_, "targeting": "true", "embedding": vector} for id_, vector in enumerate(vectors))
    request = {"k": 20, "rank_by": "relevance", "experts": {"values": experts[:3], "keys": experts[3:]}}
    contents = index.shard._contents
    half.update(contents.tables(), contents.take_changes())
    batch, _ = plan(contents, index.shard.check(parse_request(request)).questions)
    (ranking,) = half.search(batch._replace(experts=halves(experts)))

    values, logits = np.split(vectors.astype(float) @ experts.T, 2, axis=1)
    exact = (values * np.exp(logits)).sum(axis=1) / np.exp(logits).sum(axis=1)
    rounded = index.search(request)
    assert half.resident.ads.vectors.element_size() == 2
    assert set(ranking.best["id"]) == set(np.argsort(-exact)[:20])
    error = np.abs(ranking.best["score"] - exact[ranking.best["id"]]).max()
    assert error < np.abs(rounded.scores - exact[rounded.ids]).max() / 8
