"""Faiss's exhaustive filtered scans. They take one dot product an ad, and know nothing of bids."""

from collections.abc import Mapping
from typing import Any

import faiss
import numpy as np

_TRAINING_VECTORS = 100_000


class FaissScan:
    """Runs on Faiss's own threads (`faiss.omp_set_num_threads`)."""

    def __init__(self, name: str, index: faiss.Index, vectors: np.ndarray) -> None:
        self.name, self._index = name, index
        index.train(vectors[:_TRAINING_VECTORS])
        index.add(vectors)

    def bitmap(self, eligible: np.ndarray) -> np.ndarray | None:
        """What `search` takes, to be made outside the timing. With every ad eligible there is no filter."""
        if len(eligible) == self._index.ntotal:
            return None
        mask = np.zeros(self._index.ntotal, bool)
        mask[eligible] = True
        return np.packbits(mask, bitorder="little")

    def search(self, request: Mapping[str, Any], bitmap: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The best ids by the first expert's value vector, and their dot products."""
        parameters = None if bitmap is None else faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bitmap))
        scores, ids = self._index.search(request["experts"]["values"][:1], request["k"], params=parameters)
        return ids[ids >= 0], scores[ids >= 0]


def faiss_scans(vectors: np.ndarray) -> list[FaissScan]:
    dim = vectors.shape[1]
    quantized = faiss.IndexScalarQuantizer(dim, faiss.ScalarQuantizer.QT_8bit, faiss.METRIC_INNER_PRODUCT)
    return [
        FaissScan("Faiss flat", faiss.IndexFlatIP(dim), vectors),
        FaissScan("Faiss SQ8", quantized, vectors),
    ]
