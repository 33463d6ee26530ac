"""Replays requests through the engine, with the ads' delivery brought up to date as time passes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import torch

from mirach_model.evaluation.contenders import Contender
from mirach_model.evaluation.requests import Requests, evenly
from mirach_model.towers.gate import Experts, relevance
from mirach_protocol.replies import ApplyReport, Reply

K = 100
_RELOADED_ADS = 1_600_000  # in all: the fewer the ads, the more often they are brought up to date
_FLOAT_REQUESTS = 300
_FLOAT_ADS = 1 << 14


class Engine(Protocol):
    """`mirach.Index`, which is built on this package."""

    def apply_table(self, table: Any) -> ApplyReport: ...

    def search_many(self, requests: Iterable[Mapping[str, Any]]) -> list[Reply]: ...


OpenEngine = Callable[[int], Engine]  # an empty index of that many dimensions


class Ranking(NamedTuple):
    replies: list[Reply]
    ranks: np.ndarray  # of each clicked ad, from 1; infinite beyond K
    kept: list[float]  # for some requests, the share of the float top K that the engine gave

    def recall(self, k: int) -> float:
        return float(np.mean(self.ranks <= k))

    def ndcg(self, k: int) -> float:
        return float(np.mean((self.ranks <= k) / np.log2(1 + self.ranks)))


def rank(contender: Contender, requests: Requests, open_engine: OpenEngine, floats: bool = False) -> Ranking:
    ids, experts = requests.history.catalogue.keys, contender.experts(requests.rows)
    engine = open_engine(experts.values.shape[2])
    compared = evenly(np.arange(len(requests)), _FLOAT_REQUESTS * floats)
    columns = {
        "id": ids,
        "targeting": pa.repeat("true", len(ids)),
        "bid": np.ones(len(ids)) if contender.bids is None else contender.bids,
    }
    values, keys, gate_biases = (each.numpy() for each in experts)
    replies: list[Reply] = []
    kept = []
    for group, vectors, biases in snapshots(contender, requests):
        embeddings = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        table = pa.table(columns | {"embedding": embeddings, "bias": biases})
        if rejected := engine.apply_table(table).rejected:
            raise RuntimeError(f"the engine refused ad {ids[rejected[0].position]}: {rejected[0].reason}")
        replies += engine.search_many(
            {
                "k": K,
                "rank_by": "relevance" if contender.bids is None else "ecpm",
                "experts": {"values": values[at], "keys": keys[at], "biases": gate_biases[at]},
                "exclude": {"ads": requests.excluded[at]},
            }
            for at in group
        )
        for at in np.intersect1d(group, compared):
            scores = _float_scores(experts.take(torch.tensor([at])), vectors, biases, contender.bids)
            scores[ids.searchsorted(requests.excluded[at])] = -np.inf
            if served := replies[at].ids:  # an ad that ties with the last of the float list is as good as it
                last = np.partition(scores, -len(served))[-len(served)]
                kept.append(float(np.mean(scores[ids.searchsorted(served)] >= last)))
    found = zip(requests.ads.tolist(), (list(reply.ids) for reply in replies), strict=True)
    return Ranking(replies, np.array([top.index(ad) + 1 if ad in top else np.inf for ad, top in found]), kept)


def snapshots(contender: Contender, requests: Requests) -> Iterator[tuple[np.ndarray, ...]]:
    """Runs of requests, each with every ad's vector and bias as they stood before the first of them."""
    ads = np.arange(len(requests.history.catalogue.keys))
    for group in np.array_split(np.arange(len(requests)), min(_RELOADED_ADS // len(ads) + 1, len(requests))):
        yield group, *contender.ads_at(ads, requests.times_us[group[:1]])


def _float_scores(
    experts: Experts, vectors: np.ndarray, biases: np.ndarray, bids: np.ndarray | None
) -> np.ndarray:
    parts = zip(*(torch.from_numpy(each).split(_FLOAT_ADS) for each in (vectors, biases)), strict=True)
    scores = torch.cat([relevance(experts, *part)[0] for part in parts]).double()
    return scores.numpy() if bids is None else scores.sigmoid().numpy() * bids
