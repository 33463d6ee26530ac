import numpy as np
import pytest

from mirach_kernels.tables import allocate
from tests.oracle import ATTRIBUTES, LABELS, BruteForce, World, assert_same_reply


def copy_of(index):
    with index.shard.snapshot() as arrays:
        copies = {name: allocate(len(array), np.uint8) for name, array in arrays.items()}
        for name, array in arrays.items():
            copies[name][:] = array
    return copies


@pytest.mark.parametrize("before", [0, 600])
def test_a_restored_shard_answers_and_changes_like_the_original(new_index, before):
    world, oracle = World(before), BruteForce(ATTRIBUTES, LABELS)
    original, restored = (
        new_index(7, ATTRIBUTES, LABELS),
        new_index(7, dict(reversed(ATTRIBUTES.items())), LABELS),
    )
    restored.apply(world.records(20))
    records = world.records(before)
    original.apply(records)
    oracle.apply(records)
    restored.shard.restore(copy_of(original))
    for records in ([], world.records(600)):
        assert restored.apply(records).applied == oracle.apply(records)
        for request in (world.request() for _ in range(3)):
            assert_same_reply(restored.search(request), oracle.search(request))
    restored.shard.restore({})
    assert (len(restored), restored.search(world.request(paths=False)).ids) == (0, [])
