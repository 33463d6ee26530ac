"""The model's quality beside its peers, and what serving it costs.

SEEDS=3 gives means over three seeds. MOVIELENS names GroupLens's download; or RecBole's copy is fetched.
"""

import os

from benchmarks.model import encoding, quality, serving
from benchmarks.report import Report


def run(report: Report, smoke: bool, seed: int) -> str:
    seeds = range(seed, seed + int(os.environ.get("SEEDS", 1)))
    parts = (quality.movielens, quality.several_interests, quality.click_rates)
    headlines = [part(report, smoke, seeds) for part in parts]
    return "; ".join([*headlines, *(each.run(report, smoke, seed) for each in (encoding, serving))])
