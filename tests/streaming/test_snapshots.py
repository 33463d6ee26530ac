"""A snapshot is restored exactly, or not at all."""

import random
import time

import pytest
from msgspec.structs import replace

from mirach import Index
from mirach_node.following.bookmark import Bookmark
from mirach_node.following.snapshots import Snapshots
from mirach_protocol.log.reader import Place
from mirach_protocol.log.surveys import Survey
from tests.gpu.devices import require_gpu
from tests.oracle import ATTRIBUTES, LABELS, World
from tests.streaming.pipeline import SPEC, ad

BOOKMARK = Bookmark("log", 3, {0: Place(4, 0), 2: Place(9, 1)}, time.time())


@pytest.fixture
def saved(tmp_path):
    world = World(3, ads=40)
    index = Index(world.dim, ATTRIBUTES, LABELS, "cpu")
    index.apply(world.records(60))
    snapshots = Snapshots(tmp_path / "new" / "a.snapshot", index.shard)
    snapshots.save(BOOKMARK)
    snapshots.wait()
    return world, index, snapshots


def loaded(path, dim=7):
    index = Index(dim, ATTRIBUTES, LABELS, "cpu")
    return Snapshots(path, index.shard).load(lambda _: None), index


def test_a_snapshot_gives_the_same_answers_and_any_damage_discards_it(saved):
    world, index, snapshots = saved
    bookmark, copy = loaded(snapshots.path)
    requests = [world.request() for _ in range(5)]
    assert (bookmark, copy.search_many(requests)) == (BOOKMARK, index.search_many(requests))
    assert loaded(snapshots.path, dim=8)[0] is None
    whole, rng = snapshots.path.read_bytes(), random.Random(1)
    for at in [*range(24), len(whole) - 1, *(rng.randrange(len(whole)) for _ in range(40))]:
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :]):
            snapshots.path.write_bytes(damaged)
            bookmark, copy = loaded(snapshots.path)
            assert (bookmark, len(copy)) == (None, 0)


def test_a_failed_save_keeps_the_old_snapshot(saved, caplog):
    _, _, snapshots = saved
    snapshots.path.with_suffix(".partial").symlink_to("/dev/full")
    snapshots.save(replace(BOOKMARK, log_id="newer"))
    assert "No space left" in caplog.text
    assert loaded(snapshots.path)[0] == BOOKMARK
    snapshots.save(replace(BOOKMARK, log_id="newer"))
    snapshots.wait()
    assert loaded(snapshots.path)[0].log_id == "newer"


@pytest.mark.parametrize(
    ("log_id", "count", "partitions", "objection"),
    [
        ("log", 3, [0, 2], None),
        ("other", 3, [0, 2], "it is of another index log"),
        ("log", 4, [0, 2], "it is of other partitions"),
        ("log", 3, [0, 1, 2], "it is of other partitions"),
    ],
)
def test_a_snapshot_is_good_for_its_own_log_and_partitions(log_id, count, partitions, objection):
    assert (
        BOOKMARK.objection(Survey(0, log_id, dict.fromkeys(range(count), 9)), partitions, 3600) == objection
    )


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_a_node_reads_on_from_its_snapshot_with_the_names_that_it_had_learnt(
    pipeline, backend, caplog, request
):
    if backend == "gpu":
        require_gpu(request)
    caplog.set_level("INFO", "mirach.node")
    pipeline.indexer(SPEC | {"attributes": {"age": "integer"}})
    pipeline.send(ad(1), ad(2, targeting="age not in [..17]"), ad(3))
    pipeline.settle()
    pipeline.node(snapshot_folder=pipeline.folder).ready().feed.stop()
    pipeline.send(None, key="ad/1")
    pipeline.settle()
    node = pipeline.node(snapshot_folder=pipeline.folder, backend=backend).ready()
    assert "restored 3 ads" in caplog.text
    assert (node.ids(), node.ids(attributes={"age": 9}, ignore_undeclared=True)) == ([2, 3], [3])


def test_a_snapshot_from_beyond_the_end_of_the_log_is_dropped(pipeline, caplog):
    stop = pipeline.indexer()
    pipeline.send(ad(1))
    pipeline.settle()
    stop()
    pipeline.node(snapshot_folder=pipeline.folder).ready().feed.stop()
    node = pipeline.node(snapshot_folder=pipeline.folder).ready()  # on the heartbeats that it saved
    node.feed.stop()
    snapshots = Snapshots(next(pipeline.folder.glob("*.snapshot")), node.index.shard)
    bookmark = snapshots.load(lambda _: None)
    node.index.apply([ad(2)])  # as if Kafka had since lost the end of a partition
    bookmark.places[1] = Place(10**6, 0)
    snapshots.save(bookmark)
    snapshots.wait()
    assert pipeline.node(snapshot_folder=pipeline.folder).ready().ids() == [1]
    assert "was truncated" in caplog.text
