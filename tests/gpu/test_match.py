"""Any program gives the reference's bits, however it is laid out on lanes, jobs and windows."""

import numpy as np
import pytest

from mirach_kernels import batch as ops
from mirach_kernels.reference import run_program
from mirach_kernels.tables import DENSE, bitmap_words

ITEMS = 1500


@pytest.mark.parametrize(
    "settings",
    [{}, {"lanes": 8, "programs_per_job": 1}, {"lanes": 16, "programs_per_job": 3, "scratch_words": 1}],
)
def test_random_programs(twins, settings):
    random, pair = np.random.default_rng(len(settings)), twins(1, {"x": "string"}, **settings)
    values = [f"v{id_}, v{id_ % 7}, w{id_ % 400}, w{random.integers(5)}" for id_ in range(ITEMS)]
    pair.apply([{"id": n, "targeting": f"x in [{text}]", "embedding": [1]} for n, text in enumerate(values)])
    tables, words = pair.backend.resident.tables, bitmap_words(ITEMS)
    is_dense, exists = tables.targeting_rows["room"] == DENSE, tables.targeting_rows["count"] > 0
    rows = [*np.flatnonzero(is_dense), *random.choice(np.flatnonzero(exists & ~is_dense), 12)]
    listed = np.array([200, *np.sort(random.choice(ITEMS, 200, replace=False))], np.uint32)
    kinds = [ops.OR] * 4 + [ops.FLIP, ops.ROUTE, ops.ROUTE, ops.PUT, ops.PUT, ops.TAKE, ops.NOT, ops.LISTED]
    steps = [
        ops.step(op, random.integers(3), random.choice(rows) if op <= ops.ROUTE else 0)
        for op in random.choice(kinds, 5 * 40)
    ]
    programs = np.array(
        [(40 * n, 40 * n + 40, ops.TARGETING, n * words, words) for n in range(5)], ops.PROGRAM
    )
    batch = ops.Batch(np.array(steps), listed, programs, *[None] * 5, 5 * words)

    failing = pair.backend.match(batch)
    expected = np.concatenate([run_program(tables, batch, program) for program in programs])
    assert 0 < expected.mean() < 1
    assert np.array_equal(np.unpackbits(failing.view(np.uint8), bitorder="little"), expected)
