"""Ads' text through a sentence encoder, which is copied into the bundle and never runs for a request."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mirach_protocol.errors import InvalidInput
from mirach_protocol.extras import naming_extras

WIDTH = 64  # the principal directions that are kept, so that a table of every ad stays small
_CHARACTERS = 4096  # more than any usual encoder reads


class SentenceEncoder:
    """Loads on first use, since a router needs none. `locate` gives a hub's name for it, or a folder."""

    def __init__(self, locate: Callable[[], str], device: str = "cpu") -> None:
        self._locate, self._device = locate, device
        self._lock = threading.Lock()  # a tokenizer serves one thread at a time
        self._encoder: Any = None

    def encode(self, texts: Sequence[str], progress: bool = False) -> np.ndarray:
        """Unit vectors, with NaN for an empty text. At least one text is not empty."""
        texts = [text[:_CHARACTERS].encode(errors="replace").decode() for text in texts]
        rows = {text: row for row, text in enumerate(dict.fromkeys(filter(None, texts)))}
        with self._lock:
            vectors = self._loaded().encode(
                list(rows), batch_size=64, normalize_embeddings=True, show_progress_bar=progress
            )
        padded = np.vstack([vectors, np.full_like(vectors[:1], np.nan)])
        return padded[[rows.get(text, -1) for text in texts]]

    def save(self, folder: Path) -> None:
        self._loaded().save(str(folder), create_model_card=False, safe_serialization=True)

    def _loaded(self) -> Any:
        if self._encoder is None:
            with naming_extras():
                from sentence_transformers import SentenceTransformer
            from transformers.utils.logging import disable_progress_bar

            disable_progress_bar()
            source = self._locate()
            try:
                self._encoder = SentenceTransformer(
                    source,
                    device=self._device,
                    trust_remote_code=False,
                    local_files_only=Path(source).is_dir(),
                    model_kwargs={"use_safetensors": True},
                )
            except Exception as error:  # the hub's client and each kind of module raise their own
                raise InvalidInput(f"text encoder {source}: {' '.join(str(error).split())[:500]}") from None
        return self._encoder


def principal_directions(vectors: np.ndarray) -> np.ndarray:
    """[1 + WIDTH, encoder's width]: the mean, then directions scaled so that projections are about 1 long."""
    sample = vectors[~np.isnan(vectors[:, 0])]
    sample = sample[:: len(sample) // 50_000 + 1].astype(np.float64)
    centred = sample - sample.mean(0)
    variances, directions = np.linalg.eigh(centred.T @ centred / len(sample))
    kept = directions.T[::-1][:WIDTH] / np.sqrt(variances[-WIDTH:].sum() + 1e-6)
    return np.vstack([sample.mean(0), kept]).astype(np.float32)


def projected(vectors: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return np.nan_to_num((vectors - directions[0]) @ directions[1:].T)
