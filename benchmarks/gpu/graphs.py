"""Searches with CUDA graphs, and without."""

import contextlib
from collections.abc import Iterator

from benchmarks.gpu.corpus import Corpus, require_same
from mirach_kernels.gpu.device import Device


@contextlib.contextmanager
def launching(device: Device, graphs: bool) -> Iterator[None]:
    before, device.settings = device.settings, device.settings._replace(graphs=graphs)
    try:
        yield
    finally:
        device.settings = before


def check_graphs(corpus: Corpus, size: int) -> None:
    """Graphs give the answers of plain launches, also to batches that they were not captured on."""
    backend, device = corpus.backend, corpus.backend.device
    firsts, rounds = (range(4), 3) if device.is_card else (range(1), 1)
    batches = [corpus.batch(corpus.requests[first : first + size]) for first in firsts]
    with launching(device, graphs=False):
        expected = [backend.search(batch) for batch in batches]
    with launching(device, graphs=True):
        for batch, rankings in [*zip(batches, expected, strict=True)] * rounds:
            require_same(backend.search(batch), rankings)
    if device.capture_failure:
        raise RuntimeError(device.capture_failure)
