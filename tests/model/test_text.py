import os
import shutil

import numpy as np
import pytest

from mirach import Index
from mirach_features import MemoryStore
from mirach_model.bundle import InvalidBundle, load_model
from mirach_model.data.logs import Logs
from mirach_model.inputs.sentences import SentenceEncoder
from mirach_model.settings import Recipe, Settings
from mirach_model.training.run import train
from mirach_protocol.errors import InvalidInput
from tests.services.process import Unavailable, required
from tests.streaming.pipeline import Pipeline

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TITLES = [
    ["puppy food", "dog leash", "cat litter", "kitten toys", "pet grooming", "hamster cage"],
    ["cheap flights", "hotel rooms", "beach holiday", "city tours", "airport transfer", "cruise cabins"],
    ["home loans", "credit cards", "savings account", "stock trading", "pension advice", "tax returns"],
]
NEW_TITLES = ["veterinary clinic", "vacation resort", "investment banking"]  # no word of these was seen


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    import huggingface_hub

    folder = tmp_path_factory.mktemp("text")
    with required():
        try:
            huggingface_hub.hf_hub_download(ENCODER, "config.json")
        except Exception as error:
            raise Unavailable(f"cannot download {ENCODER}: {error}") from None
    steps, ads = np.arange(900), {at: {"title": title} for at, title in enumerate(np.ravel(TITLES).tolist())}
    events = {
        "user": steps % 150,
        "time": steps,
        "ad": steps % 3 * 6 + np.random.default_rng(1).integers(6, size=900),
    }
    settings = Settings(dim=8, hidden=8, interests=1, epochs=3, learning_rate=0.02, id_dropout=0.5)
    train(Logs(events, ads), folder / "model", Recipe(text_encoder=ENCODER), settings, device="cpu")
    return folder / "model"


def test_meaning_places_new_ads_with_no_hub(bundle, monkeypatch):
    def refuse(*_):
        pytest.fail("the bundle reached for the network")

    monkeypatch.setattr("socket.socket.connect", refuse)
    monkeypatch.setattr("socket.getaddrinfo", refuse)
    index = Index(model=bundle, store=(store := MemoryStore()))
    titles = [*NEW_TITLES, "", None, "\ud800"]
    assert (
        index.apply(
            {"id": 100 + at, "targeting": "true", "features": {"title": each}}
            for at, each in enumerate(titles[:5])
        ).applied
        == 5
    )
    assert np.isfinite(index.model.read_ads([1], [{"title": titles[5]}])).all()
    assert index.model.experts[-1] == "semantic"
    monkeypatch.setattr(SentenceEncoder, "encode", lambda *_: pytest.fail("the encoder ran for a request"))
    for topic in range(3):
        store.write({"user": topic, "time": at, "fields": {"ad": 6 * topic + at}} for at in range(3))
        request = {"k": 1, "now": 150, "user": {"id": topic}, "exclude": {"ads": [103, 104]}}
        assert index.search(request).ids == [100 + topic]


def test_an_indexer_with_the_encoder_gives_an_indexs_answers(bundle, kafka, tmp_path):
    ads = [{"id": at, "targeting": "true", "features": {"title": each}} for at, each in enumerate(NEW_TITLES)]
    index, request = (
        Index(model=bundle, backend="cpu"),
        {"k": 3, "experts": {"values": [np.linspace(-1, 1, 8)]}},
    )
    index.apply(ads)
    with Pipeline(kafka, tmp_path, {"dim": 8}, generation="text") as pipeline:
        pipeline.send(*ads)
        pipeline.indexer(model=index.model, generation="text")
        node = pipeline.node(generation="text").ready()
        pipeline.settle()
        reply, expected = node.index.search(request), index.search(request)
    assert len(set(reply.scores)) == 3
    assert (reply.ids, reply.scores) == (expected.ids, pytest.approx(expected.scores, rel=0.02))


def test_the_encoders_files_are_checked_too(bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "copy", copy_function=os.link)
    model = load_model(copy)
    (copy / "text/custom.py").write_text("")
    for use in (model.prepare_ads, lambda: load_model(copy)):
        with pytest.raises(InvalidBundle, match=r"text/custom\.py is not in manifest\.json"):
            use()


def test_a_folder_that_is_no_encoder(tmp_path):
    with pytest.raises(InvalidInput, match="text encoder"):
        SentenceEncoder(lambda: str(tmp_path)).encode(["hello"])
