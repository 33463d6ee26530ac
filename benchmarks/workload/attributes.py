"""The 40 attributes, and the terms that clauses list.

A term is one value of a string attribute, or one range of an integer attribute. Terms are numbered
across all attributes, from `FIRST_TERM[attribute]`:

    string    by popularity
    integer   low * len(CUTS) + high, for the range from CUTS[low] up to, and without, CUTS[high]
"""

import functools
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_SIZES_BY_KIND = {
    "small": np.geomspace(2, 50, 24),
    "medium": np.geomspace(200, 5_000, 8),
    "large": np.geomspace(40_000, 1_000_000, 4),
    "number": np.array([80, 1_000, 50_000, 1_000_000]),
}
NAMES = [f"{kind}{at}" for kind, sizes in _SIZES_BY_KIND.items() for at in range(len(sizes))]
SIZES = np.rint(np.concatenate(list(_SIZES_BY_KIND.values()))).astype(np.int64)
FIRST_MEDIUM, FIRST_LARGE, FIRST_INTEGER = 24, 32, 36
TYPES = {name: "string" if at < FIRST_INTEGER else "integer" for at, name in enumerate(NAMES)}
ZIPF_EXPONENTS = np.where(np.arange(len(NAMES)) < FIRST_INTEGER, 1.1, 0.5)

# People write bounds with two significant digits. The first and last cuts stand for open ends.
CUTS = np.unique(np.append(np.outer(10 ** np.arange(5), np.arange(100)), 1_000_000))
FIRST_TERM = np.cumsum([0, *SIZES[:FIRST_INTEGER], *[len(CUTS) ** 2] * (len(NAMES) - FIRST_INTEGER)])


def zipf_rank(quantile: Any, size: Any, exponent: Any) -> Any:
    """Inverts the power law's distribution: a quantile in [0, 1) gives a rank in [0, size)."""
    power = 1.0 - exponent
    rank = np.floor((1.0 + quantile * ((size + 1.0) ** power - 1.0)) ** (1.0 / power)) - 1.0
    return np.minimum(rank, size - 1.0)


@functools.cache
def term_texts() -> pa.Array:
    # A prime stride scrambles the numbers, so that a value's spelling does not tell its popularity.
    numbers = np.concatenate([(np.arange(size) + 1) * 611_953 % size for size in SIZES[:FIRST_INTEGER]])
    values = pc.binary_join_element_wise("v", pa.array(numbers).cast(pa.string()), "")
    lows, highs = ["", *CUTS[1:].tolist()], [*(CUTS[:-1] - 1).tolist(), ""]
    ranges = pa.array([f"{low}..{high}" for low in lows for high in highs])
    return pa.concat_arrays([values, *[ranges] * (len(NAMES) - FIRST_INTEGER)]).cast(pa.large_string())
