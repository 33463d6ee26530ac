"""The workload is what it claims to be, and its peers give the right answers on it."""

import functools
import re

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.peers.bandwidth import read_bandwidth
from benchmarks.workload import Workload
from mirach import Index

ADS = 10_000
CLAUSE = re.compile(r"(\w+) (not )?in \[(.*?)\]")
SHARES_AND_SEEDS = [(0.01, 1), (0.1, 2), (0.3, 3), (1.0, 4)]

workload = functools.cache(lambda eligible, seed: Workload(ADS, eligible, seed))


@functools.cache
def roaring(eligible, seed):
    pytest.importorskip("pyroaring")
    from benchmarks.peers.roaring import RoaringIndex

    return RoaringIndex(workload(eligible, seed))


def passes(text, user):
    """With each clause replaced by its truth, what is left of a generated text is Python."""

    def truth(clause):
        name, negated, listed = clause.groups()
        held = user.get(name, [])
        held = held if isinstance(held, list) else [held]
        if ".." in listed:
            ranges = [term.split("..") for term in listed.split(", ")]
            found = any(
                float(low or "-inf") <= x <= float(high or "inf") for low, high in ranges for x in held
            )
        else:
            found = not set(held).isdisjoint(listed.split(", "))
        return str(found != bool(negated))

    return text == "true" or outcome(CLAUSE.sub(truth, text))


outcome = functools.cache(eval)


def relevance(load, request, rounded=lambda vectors: vectors):
    experts, ads = request["experts"], rounded(load.vectors.astype(float))
    gates = np.exp(ads @ rounded(experts["keys"].astype(float)).T + experts["biases"])
    values = ads @ rounded(experts["values"].astype(float)).T
    return (gates * values).sum(1) / gates.sum(1) + load.biases


def test_ads_have_the_stated_shapes():
    load = workload(0.1, 2)
    parsed = [CLAUSE.findall(text) for text in load.texts]
    clauses = [clause for expression in parsed for clause in expression]
    lengths = [listed.count(",") + 1 for _, _, listed in clauses]
    assert len(set(load.texts)) == len(set(load.text_of_ad)) == len(load.texts) >= ADS / 4
    assert {len({name for name, _, _ in expression}) for expression in parsed} == set(range(3, 13))
    assert {name for name, _, _ in clauses} == set(load.attributes) and len(load.attributes) == 40
    assert min(lengths) == 1 and np.median(lengths) <= 5 and 150 < max(lengths) <= 200
    assert np.mean([bool(negated) for _, negated, _ in clauses]) == pytest.approx(0.1, abs=0.01)
    assert np.mean([" or " in text for text in load.texts]) == pytest.approx(0.2, abs=0.03)
    assert np.mean([text.count("(") > 1 for text in load.texts]) == pytest.approx(0.02, abs=0.01)
    assert abs(np.corrcoef(load.text_of_ad, np.arange(ADS))[0, 1]) < 0.05


def test_large_attributes_use_many_values():
    clauses = (clause for text in Workload(200_000, 0.1, 5).texts for clause in CLAUSE.findall(text))
    assert (
        len({value for name, _, listed in clauses if name == "large3" for value in listed.split(", ")})
        > 10_000
    )


def test_every_request_is_a_different_user_of_about_150_values():
    users = [workload(0.1, 2).request(number)["attributes"] for number in range(50)]
    assert len(set(map(str, users))) == 50
    assert all(140 <= sum(map(np.size, user.values())) <= 160 for user in users)


@pytest.mark.parametrize("eligible, seed", SHARES_AND_SEEDS)
def test_most_users_see_about_the_nominal_share(eligible, seed):
    users = [workload(eligible, seed).request(number)["attributes"] for number in range(100)]
    ratios = np.array([len(roaring(eligible, seed).match(user)) for user in users]) / (ADS * eligible)
    assert ratios.mean() == pytest.approx(1, abs=0.25)
    assert np.mean((ratios > 0.5) & (ratios < 1.5)) > 0.85


def test_relevance_is_realistic():
    load = workload(1.0, 4)
    p = 1 / (1 + np.exp(-np.array([relevance(load, load.request(number)) for number in range(5)])))
    assert np.mean((p > 0.001) & (p < 0.2)) > 0.95
    assert np.quantile(p, 0.99) > 10 * np.quantile(p, 0.01)


def test_a_seed_fixes_everything_and_shares_differ_only_in_targeting():
    first, again, wider = (Workload(1_001, eligible, 9, dim=5, experts=3) for eligible in (0.1, 0.1, 0.3))
    assert first.texts == again.texts != wider.texts
    assert first.vectors is wider.vectors and first.bids is wider.bids and first.biases is wider.biases
    assert first.request(3)["attributes"] == wider.request(3)["attributes"]
    assert first.request(3)["experts"]["keys"].shape == (3, 5)


def test_tables_and_records_hold_the_same_ads():
    load = Workload(250, 0.1, 6, dim=4)
    records = [record | {"embedding": record["embedding"].tolist()} for record in load.records()]
    assert pa.concat_tables(load.tables(rows=100)).to_pylist() == records
    assert [record["id"] for record in load.records(3)] == [0, 1, 2]


@pytest.mark.parametrize("eligible, seed", SHARES_AND_SEEDS)
def test_roaring_peer_equals_a_plain_evaluation(eligible, seed):
    load = workload(eligible, seed)
    users = [load.request(number)["attributes"] for number in range(4)]
    users[2] |= {"small3": [], "number0": [-5, 30], "number3": 10**12, "large0": ["unheard of"]}
    del users[3]["number1"], users[3]["medium2"]
    for user in users:
        by_text = np.array([passes(text, user) for text in load.texts])
        assert list(roaring(eligible, seed).match(user)) == np.flatnonzero(by_text[load.text_of_ad]).tolist()


@pytest.mark.parametrize("step", [1, 3, 2_000])
def test_torch_peer_follows_the_formula(step):
    pytest.importorskip("torch")
    from benchmarks.peers.unfused import TorchScorer

    def rounded(vectors):
        largest = np.abs(vectors).max(axis=1, keepdims=True)
        return np.rint(vectors * 127 / largest) * largest / 127

    load, eligible = workload(1.0, 4), np.arange(0, ADS, step)
    request = load.request(0, k=50)
    ecpm = 1000 * load.bids / (1 + np.exp(-relevance(load, request, rounded)))
    scorer = TorchScorer(load.vectors, load.bids, load.biases)
    scorer.tune(request, eligible, compiled=False)
    ids, scores = scorer.search(request, eligible)
    assert set(ids) <= set(eligible)
    np.testing.assert_allclose(scores, ecpm[ids], rtol=1e-4)
    np.testing.assert_allclose(scores, np.sort(ecpm[eligible])[::-1][:50], rtol=1e-4)


@pytest.mark.parametrize("step", [1, 3, 2_000])
def test_faiss_peers_find_the_best_eligible_dot_products(step):
    pytest.importorskip("faiss")
    from benchmarks.peers.faiss_scans import faiss_scans

    load, eligible = workload(1.0, 4), np.arange(0, ADS, step)
    request = load.request(0, k=50)
    best = eligible[np.argsort(-load.vectors[eligible] @ request["experts"]["values"][0])[:50]]
    for scan in faiss_scans(load.vectors):
        ids, _ = scan.search(request, scan.bitmap(eligible))
        assert len(ids) == len(best) and set(ids) <= set(eligible)
        assert len(set(ids) & set(best)) >= 0.9 * len(best)


def test_bandwidth_is_in_bytes_a_second():
    assert 1e7 < read_bandwidth(threads=2, size_bytes=1 << 24) < 1e13


def test_the_index_agrees_with_the_peers():
    pytest.importorskip("torch")
    matcher, load = roaring(0.1, 2), workload(0.1, 2)
    from benchmarks.peers.roaring import ids_of
    from benchmarks.peers.unfused import TorchScorer

    index, scorer = Index(load.dim, load.attributes), TorchScorer(load.vectors, load.bids, load.biases)
    assert sum(index.apply_table(table).applied for table in load.tables()) == ADS
    for request in (load.request(number, k=ADS) for number in range(5)):
        reply, eligible = index.search(request), ids_of(matcher.match(request["attributes"]))
        assert sorted(reply.ids) == eligible.tolist()
        np.testing.assert_allclose(reply.scores, scorer.search(request, eligible)[1], rtol=1e-4)
