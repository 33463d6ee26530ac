import json
import random
import re
import shutil

import pytest
import safetensors.torch
import torch

from mirach_model.bundle import InvalidBundle, folders, load_model
from mirach_model.bundle.description import DESCRIPTION, KIND, WEIGHTS
from mirach_protocol.errors import InvalidInput
from tests.model.bundles import tiny_bundle


@pytest.fixture
def bundle(tmp_path):
    return tiny_bundle(tmp_path / "bundle")


def resealed(bundle, describe=lambda _: None, weigh=lambda _: None):
    """A copy with sound checksums, as a faulty tool would write it."""
    description, weights = (
        json.loads((bundle / DESCRIPTION).read_text()),
        safetensors.torch.load_file(bundle / WEIGHTS),
    )
    describe(description), weigh(weights)
    with folders.sealing(bundle.with_name("copy"), KIND, "copy", overwrite=True) as new:
        folders.write_json(new / DESCRIPTION, description)
        folders.write_tensors(new / WEIGHTS, weights)
    return bundle.with_name("copy")


def test_a_name_follows_the_content(bundle, tmp_path):
    assert sorted(file.name for file in bundle.iterdir()) == ["manifest.json", DESCRIPTION, WEIGHTS]
    assert len({file.stat().st_mode for file in bundle.iterdir()}) == 1
    name = load_model(bundle).name
    assert re.fullmatch(r"tiny-[0-9a-f]{12}", name)
    assert load_model(shutil.copytree(bundle, tmp_path / "moved")).name == name
    assert load_model(tiny_bundle(tmp_path / "other", seed=1)).name != name


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        (WEIGHTS, lambda data: data[:-9], "weights.safetensors is cut short"),
        (WEIGHTS, lambda data: data + b"x", "weights.safetensors is too long"),
        (WEIGHTS, lambda data: data[:-4] + b"abcd", "weights.safetensors is damaged"),
        (WEIGHTS, None, "weights.safetensors is missing"),
        (DESCRIPTION, lambda data: data.replace(b'"dim": 8', b'"dim": 9'), "model.json is damaged"),
        ("manifest.json", None, "not a model bundle: it has no manifest.json"),
        ("manifest.json", lambda data: data[:50], "manifest.json is damaged"),
        ("manifest.json", lambda data: b'{"format": 2}', "format is 2, and this release reads format 1"),
        ("manifest.json", lambda data: data.replace(b"tiny", b"huge"), "manifest.json was changed"),
    ],
)
def test_damage_is_named(bundle, file, change, cause):
    (bundle / file).write_bytes(change((bundle / file).read_bytes())) if change else (bundle / file).unlink()
    with pytest.raises(InvalidBundle, match=cause):
        load_model(bundle)


def test_no_changed_byte_gives_another_model(bundle):
    name, choices = load_model(bundle).name, random.Random(1)
    for file in sorted(bundle.iterdir()) * 40:
        data = file.read_bytes()
        at = choices.randrange(len(data))
        file.write_bytes(data[:at] + bytes([data[at] ^ (1 << choices.randrange(8))]) + data[at + 1 :])
        with pytest.raises(InvalidBundle):
            load_model(bundle)
        file.write_bytes(data)
    assert load_model(bundle).name == name


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"weigh": lambda weights: weights["ads.ids"][3].fill_(torch.nan)}, "'ads.ids' holds NaN"),
        ({"weigh": lambda weights: weights["ads.ids"][3].fill_(1e30)}, "ads.ids is not float32 of at most"),
        ({"weigh": lambda weights: weights["calibration.log_scale"].fill_(900)}, "it gives NaN or infinity"),
        ({"weigh": lambda weights: weights.pop("users.out")}, "do not fit.*users.out"),
        ({"weigh": lambda weights: weights.pop("catalogue")}, "do not fit.*catalogue"),
        ({"weigh": lambda weights: weights.update(catalogue_ads=torch.ones(2, 8))}, "catalogue_ads is not"),
        ({"weigh": lambda weights: weights["catalogue_ads"][3].fill_(1e30)}, "catalogue_ads is not float32"),
        ({"weigh": lambda weights: weights["catalogue"][3].fill_(0)}, "catalogue is not in order"),
        ({"weigh": lambda weights: weights.update(odd=torch.ones(1).bfloat16())}, "'odd' has the type"),
        ({"weigh": lambda weights: weights.update(odd=torch.ones(1).to(torch.float8_e4m3fn))}, "e4m3"),
        ({"describe": lambda about: about["sizes"].update(ids=10**8, dim=1024)}, "do not fit"),
        ({"describe": lambda about: about["sizes"].update(dim=10**9)}, "<= 1024"),
        ({"describe": lambda about: about["features"].pop(0)}, "do not fit.*model.recent_ads"),
        ({"describe": lambda about: about["context"].pop()}, "do not fit"),
    ],
)
def test_sound_checksums_are_not_enough(bundle, change, cause):
    with pytest.raises(InvalidBundle, match=cause):
        load_model(resealed(bundle, **change))


def test_an_oversized_bundle_is_not_read(bundle, monkeypatch):
    monkeypatch.setattr(folders, "MAX_BYTES", 1000)
    with pytest.raises(InvalidBundle, match="the limit is 1,000"):
        load_model(bundle)


@pytest.mark.parametrize("linked", ["text", "text/pooling"])
def test_a_link_hides_no_unlisted_file(tmp_path, linked):
    with folders.sealing(bundle := tmp_path / "bundle", KIND, "new", overwrite=False) as new:
        (new / "text/pooling").mkdir(parents=True)
        folders.write_json(new / "text/pooling/config.json", {})
    (bundle / linked).symlink_to((bundle / linked).rename(tmp_path / "elsewhere"))
    (bundle / "text/pooling/weights.bin").write_bytes(b"")
    with pytest.raises(InvalidBundle, match=r"is not in manifest\.json"):
        folders.Sealed(bundle, KIND).subfolder("text")


@pytest.mark.parametrize("key", ["tokenizer_name_or_path", "base_model_name_or_path"])
def test_an_encoder_may_not_name_files_elsewhere(bundle, tmp_path, key):
    with folders.sealing(tmp_path / "odd", KIND, "copy", overwrite=False) as new:
        shutil.copytree(
            resealed(bundle, lambda about: about["sizes"].update(sentences=4)), new, dirs_exist_ok=True
        )
        (new / "manifest.json").unlink()
        (new / "text").mkdir()
        folders.write_json(new / "text/sentence_bert_config.json", {key: str(tmp_path)})
    with pytest.raises(InvalidBundle, match=f"{key} names files outside"):
        load_model(tmp_path / "odd")


def test_a_failed_write_leaves_the_old_bundle(bundle):
    name = load_model(bundle).name
    with pytest.raises(InvalidBundle, match="not a file that a model bundle may hold"):
        with folders.sealing(bundle, KIND, "new", overwrite=True) as new:
            (new / "weights.pkl").write_bytes(b"")
    assert load_model(bundle).name == name and list(bundle.parent.iterdir()) == [bundle]


def test_nothing_is_replaced_unasked(bundle, tmp_path):
    with pytest.raises(InvalidInput, match="already holds a model bundle"):
        tiny_bundle(bundle)
    (bundle / "notes.txt").write_text("mine")
    for path, cause in [
        (bundle, "also holds 'notes.txt'"),
        (tmp_path, "is not a"),
        (bundle / WEIGHTS, "is not a"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            folders.check_free(path, KIND, overwrite=True)
