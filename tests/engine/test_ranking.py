import random

import numpy as np
import pytest

from mirach import Index
from mirach_kernels.cpu import guesses
from tests.engine.samples import LABELS, TYPES, ad, applied, ask
from tests.oracle import BruteForce, assert_same_reply


def test_an_empty_index(new_index):
    reply = new_index().search(ask())
    assert (reply.ids, reply.scores, reply.eligible) == ([], [], 0)


def test_replies_are_never_padded(new_index):
    records = [ad(n, "age in [1]" if n < 3 else "false", [-1 - n if n < 3 else n, 0]) for n in range(1000)]
    reply = applied(new_index(2, TYPES), records).search(ask(attributes={"age": 1}, rank_by="relevance"))
    assert (reply.ids, reply.scores, reply.eligible) == ([0, 1, 2], pytest.approx([-1, -2, -3]), 3)


def test_equal_scores_go_by_relevance_and_then_id(new_index):
    ids = random.Random(1).sample(range(2**63 - 3000, 2**63), 3000)
    index = applied(new_index(), [ad(number, bid_type="cpm") for number in ids])
    assert index.search(ask(40)).ids == sorted(ids)[:40]
    applied(index, [ad(max(ids), bid_type="cpm", bias=0.001)])
    assert index.search(ask(3)).ids == [max(ids), *sorted(ids)[:2]]


def test_scores_do_not_depend_on_slot_batch_or_threads(new_index):
    numbers = np.random.default_rng(1)
    records = [ad(n, f"age in [{n % 7}..]", numbers.normal(size=33)) for n in range(700)]
    requests = [ask(50, numbers.normal(size=(5, 33)), attributes={"age": age}) for age in range(4)]
    one, other = (
        applied(new_index(33, TYPES, threads=1), records),
        applied(new_index(33, TYPES), records[::-1]),
    )
    assert [one.search(request) for request in requests] == other.search_many(requests)


@pytest.mark.parametrize(
    ("ad_size", "user_size"),
    [(1e-40, 1e37), (1e37, 1e-40), (1e37, 1e37), (1e-30, 1e-30), (0, 1), (1, 0), (40, 40)],
)
@pytest.mark.parametrize("rank_by", ["ecpm", "relevance"])
def test_extreme_magnitudes_are_ranked_exactly(new_index, ad_size, user_size, rank_by):
    numbers = np.random.default_rng(2)
    bids = 10.0 ** numbers.uniform(-45, 38, 400)
    records = [ad(n, embedding=numbers.normal(size=8) * ad_size, bid=bid) for n, bid in enumerate(bids)]
    values, keys = numbers.normal(size=(2, 3, 8)) * user_size
    request = {"k": 5, "experts": {"values": values, "keys": keys}, "rank_by": rank_by}
    oracle = BruteForce({})
    oracle.apply(records)
    assert_same_reply(applied(new_index(8), records).search(request), oracle.search(request))


@pytest.mark.large
@pytest.mark.parametrize("order", ["rising", "falling", "close"])
def test_many_threads_and_awkward_orders_agree_with_the_reference(new_index, order):
    numbers, count = np.random.default_rng(3), 150_000
    spread = {"rising": np.arange(count), "falling": -np.arange(count), "close": numbers.random(count)}[order]
    vectors = numbers.normal(size=(64, 16))
    records = [
        ad(n, f"age in [{n % 3000}..]", vectors[n % 64 * (order == "close")], bias=bias, advertiser_id=n % 50)
        for n, bias in enumerate((spread * 1e-5).tolist())
    ]
    index = applied(new_index(16, TYPES, LABELS, threads=4), records)
    reference = applied(Index(16, TYPES, LABELS, "reference"), records)
    user = {"values": numbers.normal(size=(8, 16)) / 4, "attributes": {"age": 2000}}
    for request in (ask(1, **user), ask(16_384, **user), ask(1000, **user, max_per_advertiser=30)):
        expected = reference.search(request)
        assert_same_reply(index.search(request), expected.to_dict())


@pytest.mark.parametrize(("dim", "experts"), [(100, 3), (131, 9), (768, 16)])
def test_long_vectors_are_ranked_exactly(dim, experts):
    numbers = np.random.default_rng(dim)
    records = [ad(n, embedding=vector) for n, vector in enumerate(numbers.normal(size=(1500, dim)))]
    index, reference = (applied(Index(dim, backend=name), records) for name in ("cpu", "reference"))
    values, keys = numbers.normal(size=(2, experts, dim)) / dim
    for k in (1, 40, 1000):
        request = {"k": k, "experts": {"values": values, "keys": 20 * keys}}
        assert_same_reply(index.search(request), reference.search(request).to_dict())


@pytest.mark.parametrize("tied", [2, 12, 13, 90])
def test_k_may_end_anywhere_in_a_run_of_equal_scores(tied):
    ids = np.random.default_rng(tied).permutation(150).tolist()
    index = applied(Index(2, backend="cpu"), [ad(n, bid=200 - n // tied, bid_type="cpm") for n in ids])
    for k in range(1, 152):
        assert index.search(ask(k)).ids == list(range(min(k, 150)))


@pytest.mark.parametrize("experts", [1, 8, 9, 16])
def test_equal_cpm_bids_and_sharp_gates_are_ranked_exactly(new_index, backend, experts):
    numbers, count = np.random.default_rng(experts), 600 if backend == "gpu" else 6_000
    pacings = [1, 0.7, 1 + 1e-12]
    records = [{"type": "campaign", "id": n, "targeting": "true", "pacing": pacings[n]} for n in range(3)]
    bids = numbers.choice([2.1, 3, 2.1 + 1e-12, 0], count, p=[0.6, 0.3, 0.002, 0.098])
    records += [
        ad(
            n,
            embedding=numbers.normal(size=24),
            bid=bid,
            bid_type="cpm" if n % 9 else "cpc",
            campaign_id=n % 3,
        )
        | ({"bias": -40} if n % 9 == 0 else {})
        for n, bid in enumerate(bids)
    ]
    index, reference = applied(new_index(24), records), applied(Index(24, backend="reference"), records)
    values, keys = numbers.normal(size=(2, experts, 24))
    request = {"k": 20, "experts": {"values": values / 4, "keys": 3 * keys}}
    paths = {"deep": {"k": count // 3}, "relevant": {"rank_by": "relevance"}, "few": {"k": 2}}
    for each in (request, *(request | path for path in paths.values()), request | {"paths": paths}):
        assert_same_reply(index.search(each), reference.search(each).to_dict())


@pytest.mark.parametrize("deviations", [4.5, -4], ids=["a safe guess", "too high a guess"])
def test_a_guessed_bar_never_changes_the_answer(monkeypatch, deviations):
    monkeypatch.setattr(guesses, "_DEVIATIONS", deviations)
    numbers = np.random.default_rng(4)
    records = [
        ad(n, f"age in [{n % 40}..]", vector) for n, vector in enumerate(numbers.normal(size=(40_000, 4)))
    ]
    index, reference = (applied(Index(4, TYPES, backend=name), records) for name in ("cpu", "reference"))
    values = numbers.normal(size=(3, 4))
    requests = [ask(k, values, attributes={"age": age}) for k in (10, 1000, 9000) for age in (0, 5, 50)]
    assert index.search(requests[-1]).eligible == 40_000  # so the next search guesses
    for reply, request in zip(index.search_many(requests), requests, strict=True):
        assert_same_reply(reply, reference.search(request).to_dict())


@pytest.mark.parametrize("threads", [1, 4])
def test_users_who_match_few_expressions_get_the_references_answer_through_churn(threads):
    numbers, codes = np.random.default_rng(5), 30_000

    def records(ids):
        crowded = numbers.random(len(ids)) < 0.03  # so that one run of expressions has many pages
        ages = np.where(crowded, 7, numbers.integers(codes, size=len(ids)))
        return [
            ad(n, f"age in [{age}]", vector, paused=n % 9 == 0, advertiser_id=n % 50)
            for n, age, vector in zip(ids, ages.tolist(), numbers.normal(size=(len(ids), 4)), strict=True)
        ]

    index, reference = Index(4, TYPES, LABELS, "cpu", threads), Index(4, TYPES, LABELS, "reference")
    deletes = [{"id": n, "deleted": True} for n in range(0, 70_000, 3)]
    for changes in (records(range(70_000)), deletes + records(range(0, 70_000, 5))):
        applied(index, changes), applied(reference, changes)
        users = [[7], [codes], [7, 8, 20_000], *numbers.integers(codes, size=(3, 2)).tolist()]
        requests = [ask(1500, numbers.normal(size=(3, 4)), attributes={"age": ages}) for ages in users]
        requests.append(requests[0] | {"max_per_advertiser": 2})
        for request, batched in zip(requests, index.search_many(requests), strict=True):
            assert_same_reply(batched, reference.search(request).to_dict())
            assert index.search(request) == batched
        assert index.search_many(requests[:2]) == [index.search(each) for each in requests[:2]]
