import numpy as np
import pytest
import torch
from msgspec.structs import replace

from benchmarks.model.truth import next_click_chances
from mirach import Index
from mirach.demo.audience import DAYS, START_S, simulate
from mirach_features import MemoryStore
from mirach_model.bundle import load_model
from mirach_model.data.dataset import Dataset
from mirach_model.data.logs import Logs
from mirach_model.evaluation.report import page
from mirach_model.evaluation.run import evaluate
from mirach_model.settings import Recipe, Settings
from mirach_model.towers.gate import Experts, relevance
from mirach_model.towers.network import Network
from mirach_model.training import optimiser
from mirach_model.training.objective import Objective
from mirach_model.training.pairs import held_out_pairs
from mirach_model.training.processes import Team
from mirach_model.training.run import fit, train
from mirach_model.training.sampling import Sampler
from mirach_protocol.errors import InvalidInput
from tests.model.bundles import ADS, LOGS

TOPICS, NOW = 16, START_S + DAYS * 86_400
AUDIENCE = simulate(640, TOPICS, 400, 50_000, seed=3)
RECIPE = Recipe(history=12, validation_share=0.1, test_share=0.15)
SETTINGS = Settings(
    dim=16, hidden=32, interests=3, epochs=3, batch=256, negatives=64, dropout=0.05, learning_rate=0.02
)
TINY = Settings(dim=4, hidden=4, interests=1, epochs=2, patience=9)


def engine(dim):
    return Index(dim, threads=1)


@pytest.fixture(scope="module", params=["impressions", "clicks alone"])
def trained(request, tmp_path_factory):
    events = AUDIENCE.events if request.param == "impressions" else AUDIENCE.clicks()
    logs, folder = Logs(events, AUDIENCE.ads, AUDIENCE.profiles), tmp_path_factory.mktemp("trained") / "model"
    train(logs, folder, RECIPE, SETTINGS, device="cpu")
    return folder, logs


def test_it_beats_popularity_and_is_calibrated(trained):
    result = evaluate(*trained, engine, dot_product=False, most_requests=300)
    ours, popular = result.rankings
    assert ours.recall_100 > 1.2 * popular.recall_100 and ours.ndcg_10 > 1.2 * popular.ndcg_10
    assert abs(result.calibration.ratio - 1) < max(0.1, result.calibration.error)
    assert result.int8_kept > 0.98 and min(result.expert_use.values()) > 0.03


def test_new_ads_find_users_of_their_topic(trained):
    index = Index(model=trained[0], store=(store := MemoryStore()))
    index.apply({"id": 10**6 + at, "targeting": "true", "features": {"topic_id": at}} for at in range(TOPICS))
    found = 0
    for topic in range(TOPICS):
        clicks = [{"ad": ad, "clicked": True} for ad in np.flatnonzero(AUDIENCE.topics == topic)[:5].tolist()]
        store.write(
            {"user": topic, "time": NOW - 9999 * at, "fields": each} for at, each in enumerate(clicks, 1)
        )
        found += index.search({"k": 1, "now": NOW, "user": {"id": topic}}).ids == [10**6 + topic]
    assert found >= TOPICS - 3


def test_a_stranger_gets_ads_that_do_well(trained):
    folder, logs = trained
    index = Index(model=folder)
    index.apply({"id": ad, "targeting": "true", "features": each} for ad, each in AUDIENCE.ads.items())
    reply = index.search({"k": 640, "user": {"id": "stranger"}})
    ads, clicked, chances = AUDIENCE.events["ad"], AUDIENCE.events["clicked"], np.array(reply.scores) / 1000
    best = np.isin(ads, reply.ids[:64])
    if "clicked" in logs.events:
        assert clicked[best].mean() > 1.2 * clicked.mean() and 0.2 < chances.mean() / clicked.mean() < 3
    else:
        assert best[clicked].mean() > 0.25 and 0.3 < chances.sum() < 3


def test_the_synthetic_logs_true_chances_match_its_clicks():
    log = simulate(12, 6, 1, 400_000, seed=0)
    ads = log.clicks()["ad"][log.clicks()["time"] > START_S + 0.95 * DAYS * 86_400]
    assert np.bincount(ads, minlength=12) / len(ads) == pytest.approx(log.next_click(0), abs=0.025)


def test_clicks_alone_do_not_overstate_poor_ads(tmp_path):
    data = Dataset(Logs(AUDIENCE.clicks(), AUDIENCE.ads, AUDIENCE.profiles), RECIPE)
    towers = fit(data, SETTINGS, tmp_path / "model", Team(torch.device("cpu")))
    predicted, true = next_click_chances(towers, data, AUDIENCE)
    assert predicted[:2].sum() / true[:2].sum() == pytest.approx(1, abs=0.15)
    assert predicted[2] / true[2] == pytest.approx(1, abs=0.3)


def test_what_a_user_already_has_is_no_rival_in_calibration():
    steps = np.arange(400)
    data = Dataset(Logs({"user": steps * 0, "time": steps, "ad": steps}), Recipe(repeats=False))
    objective = Objective(Network(data.sizes(TINY), 0), data, TINY, torch.device("cpu")).eval()
    pairs = held_out_pairs(objective, data, torch.Generator().manual_seed(0))
    rivals = pairs.labels == 0
    assert rivals.sum() > 20 and (pairs.ads > data.targets[pairs.examples])[rivals].all()


def coming_and_going(tells):
    """Each ad suits one surface. Its features do not say which, and its delivery does if it `tells`."""
    draw, steps = np.random.default_rng(0), np.arange(8000)
    ads, is_video, suits_video = (
        steps // 400 * 10 + draw.integers(20, size=8000),
        steps % 2,
        draw.random(210) < 0.5,
    )
    events = {"user": draw.integers(200, size=8000), "time": steps, "ad": ads, "surface": is_video}
    events["clicked"] = draw.random(8000) < np.where(suits_video[ads] == is_video, 0.4, 0.05)
    rates = (
        np.where(suits_video if tells else draw.permutation(suits_video), 0.04, 0.005)
        + draw.random(210) / 100
    )
    return Logs(
        events, delivery={"ad": range(210), "time": [0] * 210, "on_video": rates, "on_feed": 0.055 - rates}
    )


@pytest.mark.parametrize("tells", [True, False])
def test_delivery_moves_an_ad_towards_those_it_does_well_with(tmp_path, tells):
    logs, settings = coming_and_going(tells), replace(SETTINGS, dim=8, hidden=16, interests=1, epochs=5)
    train(logs, tmp_path / "m", Recipe(history=2, validation_share=0.4), settings, device="cpu")
    index = Index(model=tmp_path / "m")
    index.apply({"id": ad, "targeting": "true", "features": {}} for ad in (1001, 1002))
    for ad, video, feed in [(1001, 0.01, 0.045), (1002, 0.045, 0.01)]:
        index.apply([{"type": "delivery", "id": ad, "context": {"on_video": video, "on_feed": feed}}])
    feed, video = (index.search({"k": 2, "user": {"features": {"surface": each}}}) for each in (0, 1))
    assert index.model.is_steered == tells
    if tells:
        assert (feed.ids, video.ids) == ([1001, 1002], [1002, 1001])
        assert all(best > 3 * worst for best, worst in (feed.scores, video.scores))
        worst, *_, best = evaluate(
            tmp_path / "m", logs, engine, dot_product=False, most_requests=9
        ).calibration.bands
        assert best.clicks / best.offers > 3 * worst.clicks / worst.offers


def test_a_context_of_small_rates_moves_the_bias(tmp_path):
    logs = coming_and_going(True)
    rates = logs.delivery["on_video"]
    clicked = np.random.default_rng(1).random(8000) < 10 * rates[logs.events["ad"]]
    logs = logs._replace(events=logs.events | {"clicked": clicked})
    train(
        logs, tmp_path / "m", Recipe(history=2, validation_share=0.2), replace(TINY, epochs=1), device="cpu"
    )
    model = load_model(tmp_path / "m")
    contexts = [{"on_video": rate, "on_feed": 0.055 - rate} for rate in (0.01, 0.045)]
    _, (low, high) = model.encode_ads(model.read_ads([999] * 2, [{}] * 2), contexts)
    assert high - low == pytest.approx(2, abs=0.5)  # the logits of 45% and 10%


def test_training_scores_as_the_engine_does():
    numbers = np.random.default_rng(1)

    def exact(*shape):  # in INT8 as they are
        return (
            np.dstack([np.full((*shape, 1), 127), numbers.integers(-127, 128, (*shape, 5))]).astype("f") / 128
        )

    values, keys, vectors = exact(1, 3), exact(1, 3), exact(1, 50)[0]
    gate_biases, biases = numbers.standard_normal((1, 3), np.float32), numbers.standard_normal(50, np.float32)
    index = engine(6)
    index.apply(
        {"id": at, "targeting": "true", "embedding": vectors[at], "bias": biases[at]} for at in range(50)
    )
    experts = {"values": values[0], "keys": keys[0], "biases": gate_biases[0]}
    reply = index.search({"k": 50, "rank_by": "relevance", "experts": experts})
    ours = relevance(
        Experts(*map(torch.tensor, (values, keys, gate_biases))), *map(torch.tensor, (vectors, biases))
    )
    assert reply.scores == pytest.approx(ours[0, reply.ids].tolist(), abs=1e-4)


def test_corrected_samples_sum_as_all_the_ads_do():
    exposures, generator = np.arange(300.0) ** 3, torch.Generator().manual_seed(1)
    draws = [Sampler(exposures).negatives(40, generator) for _ in range(500)]
    assert np.mean([float(each.corrections.exp().sum()) for each in draws]) == pytest.approx(299, rel=0.1)
    assert not any(0 in each.rows for each in draws)


def test_the_balance_term_revives_an_unused_expert():
    data, pulls = Dataset(LOGS, Recipe()), []
    for balance in (0, 1):
        settings = replace(TINY, balance=balance)
        objective = Objective(Network(data.sizes(settings), 0), data, settings, torch.device("cpu"))
        shift = torch.tensor([-8.0, 0, 0], requires_grad=True)
        objective.network.users.register_forward_hook(
            lambda _, __, out, shift=shift: out._replace(biases=out.biases + shift)
        )
        objective(torch.arange(200), Sampler(data.exposures).negatives(100)).backward()
        pulls.append(-float(shift.grad[0]))
    assert abs(pulls[0]) < 0.01 and pulls[1] > 0.2


def test_a_rankers_scores_are_distilled(tmp_path):
    events = LOGS.events | {"score": [0.95 if ad % 5 == 0 else 0.05 for ad in LOGS.events["ad"]]}
    places = []
    for weight in (0, 1):
        settings = replace(TINY, dim=8, distillation=weight, learning_rate=0.03)
        train(
            LOGS._replace(events=events),
            tmp_path / "m",
            Recipe(teacher_column="score"),
            settings,
            overwrite=True,
        )
        (index := Index(model=tmp_path / "m")).apply(ADS)
        places.append(sum(ad % 5 == 0 for ad in index.search({"k": 12, "user": {}}).ids))
    assert places[0] < 8 and places[1] >= 10


@pytest.mark.parametrize("many_ids", [10**6, 1])
def test_a_seed_gives_one_bundle_even_if_interrupted(tmp_path, monkeypatch, many_ids):
    monkeypatch.setattr(optimiser, "_MANY_IDS", many_ids)

    def interrupt(line):
        if line.startswith("Epoch 1"):
            raise KeyboardInterrupt

    train(LOGS, tmp_path / "whole", settings=TINY, device="cpu")
    with pytest.raises(KeyboardInterrupt):
        train(LOGS, tmp_path / "resumed", settings=TINY, device="cpu", say=interrupt)
    with pytest.raises(InvalidInput, match="other data or settings"):
        train(LOGS, tmp_path / "resumed", settings=replace(TINY, seed=1), device="cpu")
    train(LOGS, tmp_path / "resumed", settings=TINY, device="cpu", say=(said := []).append)
    assert [line[:8] for line in said[-2:]] == ["Resuming", "Epoch 2:"]
    assert load_model(tmp_path / "whole").name == load_model(tmp_path / "resumed").name
    assert sorted(each.name for each in tmp_path.iterdir()) == ["resumed", "whole"]


def test_of_many_ids_a_step_touches_only_its_own(monkeypatch):
    monkeypatch.setattr(optimiser, "_MANY_IDS", 1)
    data, team = Dataset(LOGS, Recipe()), Team(torch.device("cpu"))
    objective = Objective(network := Network(data.sizes(TINY), 0), data, TINY, team.device)
    adam, tables = (
        optimiser.Optimiser(objective, TINY, team),
        (network.ads.ids, network.users.coengagement.ids),
    )
    before = [each.clone() for each in tables]
    objective(torch.arange(99, 103), Sampler(data.exposures).negatives(2)).backward()
    adam.step(100)
    for old, new in zip(before, tables, strict=True):
        assert 0 < (old != new).any(1).sum() < len(new) - 5


def test_an_evaluation_that_would_mislead_is_refused(tmp_path):
    for name, share in (("early", 0.2), ("late", 0.05)):
        train(LOGS, tmp_path / name, Recipe(validation_share=share), replace(TINY, epochs=1))
    with pytest.raises(InvalidInput, match="may have learnt from these clicks"):
        evaluate(tmp_path / "early", LOGS, engine, against=[tmp_path / "late"], validation=True)
    clicks = LOGS.events | {"action": ["click"] * len(LOGS.events["ad"])}
    with pytest.raises(InvalidInput, match="was trained on a log with impressions"):
        evaluate(tmp_path / "early", LOGS._replace(events=clicks), engine)


def test_a_report_where_every_ad_is_excluded(tmp_path):
    logs = Logs({"user": [1] * 60, "time": range(60), "ad": [1, 2] * 30})
    train(logs, tmp_path / "model", Recipe(repeats=False), replace(TINY, epochs=1))
    result = evaluate(tmp_path / "model", logs, engine, dot_product=False)
    assert "<b>0.0%</b> of the clicked ads" in page(result, "log")


def test_the_loss_makes_its_tensors_on_its_own_device():
    """As with a GPU, torch's default device is here not the network's."""
    data, cpu = Dataset(LOGS, Recipe(repeats=False)), torch.device("cpu")
    objective = Objective(Network(data.sizes(TINY), 0), data, TINY, cpu)
    examples, negatives = torch.arange(50), Sampler(data.exposures).negatives(20)
    with torch.device("meta"):
        assert objective(examples, negatives).isfinite()


def test_settings_have_bounds(tmp_path):
    with pytest.raises(InvalidInput, match="interests: expected int <= 13"):
        train(LOGS, tmp_path / "model", settings=Settings(interests=14))


@pytest.mark.parametrize("seed", range(8))
def test_odd_little_logs_give_a_model_that_serves(seed, tmp_path):
    draw = np.random.default_rng(seed)

    def pick(*choices):
        return choices[draw.integers(len(choices))]

    size, ids = pick(30, 200, 1500), pick([0, 2**63 - 1], list(range(40)), list(range(10**6, 10**6 + 2000)))
    events = {
        "user": draw.choice(pick([None], ["a"], range(50)), size).tolist(),
        "time": np.sort(draw.integers(0, pick(30, 10**9), size)),
        "ad": np.array(ids)[draw.integers(len(ids), size=size)],
        "surface": [pick(None, 0, 1) for _ in range(size)],
    }
    events |= pick({}, {"clicked": np.arange(size) % (size // 24) == 0})
    values = pick([None], [1e37, -1e37, 0], ["", "two words", True], [[0.5, 1e30], [0.0, 0.0], None])
    logs = Logs(events, {ad: {"odd": pick(*values)} for ad in ids[::2]})
    recipe = Recipe(history=pick(1, 5), test_share=0, repeats=pick(True, False))
    train(logs, tmp_path / "model", recipe, replace(TINY, epochs=1, batch=pick(64, 4096)), device="cpu")

    index = Index(model=tmp_path / "model")
    assert not index.apply(
        {"id": ad, "targeting": "true", "features": logs.ads.get(ad, {})} for ad in ids
    ).rejected
    assert all(0 <= ecpm <= 1000 for ecpm in index.search({"k": 2, "user": {}}).scores)
    later = {name: [*column, column[0]] for name, column in events.items()} | {
        "time": [*events["time"], 2 * 10**9]
    }
    assert evaluate(tmp_path / "model", logs._replace(events=later), engine, dot_product=False).requests == 1
