import signal
import subprocess
import sys
import threading
from unittest.mock import Mock

import numpy as np
import pytest

from mirach import Index
from mirach_node.matching.postings import Postings
from tests.engine.samples import LABELS, TYPES, ad, applied, ask, campaign, served


def test_an_edit_leaves_no_stale_terms(new_index):
    index = applied(new_index(2, TYPES), [ad(1, "age in [1000..1000]")])
    applied(index, [ad(1, "age in [2000..2000]")])
    assert (served(index, age=1000), served(index, age=2000)) == ([], [1])
    applied(index, [{"id": 1, "deleted": True}])
    applied(index, [ad(2, "age in [3000]")])
    assert (served(index, age=2000), served(index, age=3000)) == ([], [2])


def test_one_ad_does_not_hide_another(new_index):
    both = "age in [1] and country in [x]"
    index = applied(new_index(2, TYPES), [ad(1, both), ad(2, f"{both} and interest in [z]")])
    assert served(index, age=1, country="x", interest="z") == [1, 2]
    assert served(applied(index, [{"id": 1, "deleted": True}]), age=1, country="x", interest="z") == [2]


@pytest.mark.parametrize("one_by_one", [False, True])
@pytest.mark.parametrize(
    ("records", "counts", "stored", "serving"),
    [
        ([ad(1, version=2), ad(1, "false", version=2)], (1, 1, 0), 1, [1]),
        ([{"id": 1, "version": 2, "deleted": True}, ad(1, version=1)], (1, 1, 0), 0, []),
        ([ad(1, version=5), ad(1, "false"), ad(1, version=5)], (2, 1, 0), 1, []),
        ([ad(1, version=5), {"id": 1, "deleted": True}, ad(1, version=4)], (2, 1, 0), 0, []),
        (
            [ad(1, version=0), campaign(1, version=0), {"type": "delivery", "id": 1, "version": 0}],
            (3, 0, 0),
            1,
            [1],
        ),
        ([{"type": "delivery", "id": 1, "version": 4, "context": {"clicks": 1}}] * 2, (1, 1, 0), 0, []),
        ([ad(1), ad(1, "broken")], (1, 0, 1), 1, [1]),
        # A rejected record that says paused or deleted still stops the thing, unless it is stale.
        ([ad(1), ad(1, "broken", paused=True)], (1, 0, 1), 1, []),
        ([ad(1), {"id": "1", "paused": True}], (1, 0, 1), 1, []),
        ([ad(1), {"id": 1, "deleted": "true"}], (1, 0, 1), 1, []),
        ([ad(1), ad(1, embedding=[np.nan, 0], paused=True)], (1, 0, 1), 1, []),
        ([ad(1, version=5), {"id": 1, "version": 5, "paused": True}], (1, 0, 1), 1, [1]),
        ([ad(1, version=1), {"id": 1, "version": 5, "paused": True}, ad(1, version=4)], (1, 1, 1), 1, []),
        ([ad(1, version=1), {"id": 1, "version": 5, "paused": True}, ad(1, version=5)], (2, 0, 1), 1, [1]),
        ([{"id": 1, "version": 5, "paused": True}, ad(1, version=4)], (0, 1, 1), 0, []),
        (
            [campaign(7), ad(1, campaign_id=7), {"type": "campaign", "id": 7, "paused": True}],
            (2, 0, 1),
            1,
            [],
        ),
    ],
)
def test_versions_and_rejections(new_index, one_by_one, records, counts, stored, serving):
    index = new_index(2, TYPES)
    reports = [
        index.apply(batch) for batch in ([[record] for record in records] if one_by_one else [records])
    ]
    assert (
        tuple(np.sum([(each.applied, each.stale, len(each.rejected)) for each in reports], axis=0)) == counts
    )
    assert (len(index), served(index)) == (stored, serving)


def test_deletes_are_forgotten_after_their_retention():
    index = Index(2, delete_retention=0)
    for first in range(0, 20_000, 500):
        applied(
            index, [{"id": number, "version": 9, "deleted": True} for number in range(first, first + 500)]
        )
    assert index.stats().remembered_deletes < 3000
    assert index.apply([ad(19_999, version=1)]).applied == 1


def test_records_are_read_as_they_come_and_kept_if_their_source_fails():
    def records():
        record = ad(0, embedding=np.zeros(2, np.float32))
        for number in range(3):
            record["id"] = record["embedding"][0] = number
            yield record
        raise OSError("the source broke")

    index = Index(2)
    with pytest.raises(OSError, match="broke"):
        index.apply(records())
    assert index.search(ask(rank_by="relevance")).scores == pytest.approx([2, 1, 0])


def test_ctrl_c_waits_for_the_batch_that_is_being_written(monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    index, insert = Index(2, TYPES), Postings.insert
    monkeypatch.setattr(
        Postings, "insert", lambda *given: (signal.raise_signal(signal.SIGINT), insert(*given))
    )
    with pytest.raises(KeyboardInterrupt):
        index.apply([ad(1, "age in [30]")])
    assert (served(index, age=30), served(index, age=31)) == ([1], [])


def test_a_write_that_fails_halfway_stops_all_answers(monkeypatch):
    index = Index(2, TYPES)
    monkeypatch.setattr(Postings, "insert", Mock(side_effect=MemoryError))
    with pytest.raises(MemoryError):
        index.apply([ad(1, "age in [30]")])
    monkeypatch.undo()
    for call in (lambda: index.apply([ad(1, "age in [30]")]), lambda: served(index, age=31)):
        with pytest.raises(RuntimeError, match="an update failed halfway"):
            call()


def test_large_expressions_come_and_go_in_slices():
    index, codes = Index(2, TYPES), ", ".join(f"p{n}" for n in range(40_000))
    applied(index, [ad(n, f"country in [own{n}, {codes}]") for n in range(12)])
    assert (served(index, country="p7"), served(index, country="own5")) == (list(range(12)), [5])
    applied(index, [{"id": n, "deleted": True} for n in range(11)])
    assert (served(index, country="p7"), index.stats().expressions) == ([11], 2)


def test_searches_go_on_after_a_fork_and_after_the_main_thread_ends():
    program = """if True:
        import os, threading, mirach
        index = mirach.Index(1, backend="cpu", threads=2)
        index.apply({"id": n, "targeting": "true", "embedding": [1]} for n in range(70_000))
        count = lambda: index.search({"k": 1, "experts": {"values": [[1]]}}).eligible
        if count() and os.fork() == 0:
            os._exit(count() != 70_000 or threading.active_count() != 2)
        print(os.wait()[1])
        threading.Timer(0.1, lambda: print(count())).start()
    """
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "0\n70000\n"
    )


def test_churn_does_not_grow_the_index():
    index, sizes = Index(2, TYPES, LABELS), []
    for turn in range(40):
        fresh = range(turn * 1000, (turn + 1) * 1000)
        applied(index, [campaign(n, f"country not in [c{n}]") for n in fresh[::10]])
        rules = {n: f"interest in [i{n}, all] and (age in [{n}..] or at within [1, 1, {n}m])" for n in fresh}
        owners = {
            n: {"campaign_id": n // 10 * 10, "advertiser_id": n, "labels": {"category": f"c{n}"}}
            for n in fresh
        }
        applied(index, [ad(n, rules[n], **owners[n]) for n in fresh])
        if turn:
            applied(index, [{"id": n - 1000, "deleted": True} for n in fresh])
            applied(index, [{"type": "campaign", "id": n - 1000, "deleted": True} for n in fresh[::10]])
        stats = index.stats()
        sizes.append(stats.vector_bytes + stats.targeting_bytes + stats.other_bytes)
    assert (stats.ads, stats.campaigns, stats.expressions) == (1000, 100, 1101)
    assert max(sizes[25:]) < 1.25 * max(sizes[:12])
    assert served(index, interest="all", age=10**6) == list(fresh)


def run_beside(searching, writing):
    done, failures = threading.Event(), []

    def keep_searching():
        try:
            while not done.is_set():
                searching()
        except BaseException as error:
            failures.append(error)

    threads = [threading.Thread(target=keep_searching) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        writing()
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert failures == []


@pytest.mark.large
def test_searches_see_whole_records_while_the_index_changes_and_grows(new_index):
    index = applied(new_index(2, TYPES), [campaign(1), ad(0), *(ad(n, campaign_id=1) for n in range(1, 101))])
    seen = set()

    def search():
        reply = index.search(ask(200, attributes={"age": 5, "interest": "x"}))
        assert len(set(reply.ids)) == len(reply.ids) == reply.eligible
        assert max(reply.ids, default=0) <= 100
        seen.add(len(set(reply.ids) - {0}))

    def write():
        for turn in range(200):
            unreachable = [
                ad(n, f"age in [{n}..] or not interest in [x, y{n}]")
                for n in range(1000 + 50 * turn, 1050 + 50 * turn)
            ]
            applied(index, [ad(0, f"age not in [{9 + turn}]", paused=turn % 2 == 0), *unreachable])
            applied(index, [campaign(1, f"age in [{5 + turn % 2}]")])

    run_beside(search, write)
    assert seen == {0, 100}
    assert len(index) == 101 + 200 * 50
