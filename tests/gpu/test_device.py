"""Choosing a backend, keeping the device's copy current, and what happens when the card is full."""

import os
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pytest

from mirach import Index
from mirach.index import warming
from mirach_kernels import backend
from mirach_kernels.backend import BackendUnavailable, DeviceFull, open_backend
from tests.oracle import ATTRIBUTES, LABELS, World

REQUEST = {"k": 5, "now": 150, "attributes": {"x": "a"}, "experts": {"values": [[1.0, 0.5]]}}


def ads(ids, **fields):
    return [
        {"id": id_, "targeting": "x in [a]", "embedding": [1, id_ % 17], "bid": id_} | fields for id_ in ids
    ]


@pytest.fixture
def machine(monkeypatch):
    """Gives the machine a driver, and this card or none."""
    import torch

    def install(card):
        monkeypatch.delenv("TRITON_INTERPRET", raising=False)
        monkeypatch.setattr(backend, "has_nvidia_driver", lambda: True)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: card is not None)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda number: card)

    return install


@pytest.mark.parametrize(
    ("card", "reason"),
    [
        (None, "no NVIDIA card is visible.*TRITON_INTERPRET=1"),
        (SimpleNamespace(name="Tesla T4", major=7, minor=5), r"Tesla T4 is not supported.*7\.5.*8\.0"),
    ],
)
def test_a_missing_or_old_card_is_named_and_auto_takes_the_cpu(machine, card, reason):
    machine(card)
    with pytest.raises(BackendUnavailable, match=reason):
        open_backend("gpu")
    assert open_backend("auto").name == "cpu"


@pytest.mark.parametrize(("is_card", "chosen"), [(True, "gpu"), (False, "cpu")])
def test_auto_takes_a_card_but_never_the_interpreter(monkeypatch, is_card, chosen):
    monkeypatch.setattr(backend, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr("mirach_kernels.gpu.device.open_device", lambda: SimpleNamespace(is_card=is_card))
    assert open_backend("auto").name == chosen


@pytest.mark.parametrize("package", ["torch", "triton"])
def test_a_missing_package_is_named(monkeypatch, package):
    monkeypatch.delitem(sys.modules, "mirach_kernels.gpu.device", raising=False)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(BackendUnavailable, match=rf"\(.*{package}.*\).*pip install .*\[gpu\]"):
        open_backend("gpu")


@pytest.mark.skipif(backend.has_nvidia_driver(), reason="this machine has an NVIDIA driver")
def test_auto_leaves_torch_alone_without_a_driver():
    script = "import sys, mirach; print(mirach.Index(2).stats().backend, 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], env=os.environ, text=True) == "cpu False\n"


def test_controls_and_flights_take_no_room_until_an_ad_needs_them(twins):
    pair = twins(2, {"x": "string"})
    rows = lambda: (len(pair.backend.resident.ads.controls), len(pair.backend.resident.ads.flights))  # noqa: E731
    pair.apply(ads(range(200)))
    assert rows() == (1, 1)
    pair.apply(ads([200], advertiser_id=3))
    assert rows()[0] > 200 and rows()[1] == 1
    pair.apply(ads([201], start=100, end=150) + ads([202], start=150))
    assert pair.check(REQUEST)[0].eligible == 202


def test_a_small_update_copies_little(twins, monkeypatch):
    pair, sent = twins(2, {"x": "string"}), []
    pair.apply(ads(range(20_000)))
    upload = pair.backend.device.upload
    monkeypatch.setattr(pair.backend.device, "upload", lambda *arrays: sent.extend(arrays) or upload(*arrays))
    pair.apply([*ads([7], bid=1e6), {"id": 19_999, "deleted": True}])
    assert 0 < sum(array.nbytes for array in sent) < 4096
    assert pair.check(REQUEST)[0].ids[0] == 7


def test_a_table_grows_on_the_device_when_the_host_moves_it(twins, monkeypatch):
    pair, sent = twins(2, {"x": "string"}), []
    pair.apply(ads(range(10_000)))
    resident, upload = pair.backend.resident, pair.backend.device.upload
    monkeypatch.setattr(
        pair.backend.device, "upload", lambda *arrays: sent.append(arrays[0]) or upload(*arrays)
    )
    on_host, on_device, end = resident.tables.vectors, resident.ads.vectors, 10_000
    while resident.tables.vectors is on_host:
        pair.apply(ads(range(end, end := end + 2000), advertiser_id=1, end=200))
    assert resident.ads.vectors is not on_device
    assert sum(len(array) for array in sent) < 7 * (end - 10_000)  # six columns, and a few pages
    assert pair.check(REQUEST)[0].eligible == end


def test_a_restored_shard_keeps_nothing_of_its_old_ads(twins):
    pair, other = twins(2, {"x": "string"}), Index(2, {"x": "string"}, backend="reference")
    pair.apply(ads(range(300), campaign_id=7, end=100))
    other.apply(ads(range(1000, 1200)))
    for index in (pair.gpu, pair.reference):
        with other.shard.snapshot() as arrays:
            index.shard.restore({name: array.copy() for name, array in arrays.items()})
    pair.apply(ads([5], advertiser_id=2))
    assert pair.check(REQUEST)[0].eligible == 201


def fill_up(monkeypatch, device, most_bytes):
    import torch

    def limited(allocate):
        def within(shape, dtype):
            if (tensor := allocate(shape, dtype)).nbytes > most_bytes:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return tensor

        return within

    for name in ("zeros", "empty"):
        monkeypatch.setattr(device, name, limited(getattr(device, name)))


def test_a_full_card_refuses_a_reservation_and_serves_on(twins, monkeypatch):
    pair = twins(2, {"x": "string"})
    pair.apply(ads(range(100)))
    fill_up(monkeypatch, pair.backend.device, 20_000)
    with pytest.raises(DeviceFull, match="no memory left for 2,000 more ads"):
        pair.gpu.apply(ads(range(2100))[100:])
    pair.apply(ads([7], paused=True))
    assert pair.check(REQUEST)[0].eligible == 99


def test_an_update_that_misses_the_card_never_leaves_old_targeting_in_service(twins, monkeypatch):
    pair = twins(2, {"x": "string"})
    pair.apply(ads(range(100)))
    update = ads(range(1500), targeting="x in [b]") + ads([3])
    with monkeypatch.context() as patches:
        patches.setattr(pair.backend, "reserve", lambda ads: None)  # as if another process took the room
        fill_up(patches, pair.backend.device, 20_000)
        with pytest.raises(DeviceFull, match="no memory left for the index"):
            pair.gpu.apply(update)
        with pytest.raises(DeviceFull, match="the last update did not reach"):
            pair.gpu.search(REQUEST)
    pair.apply(update)
    assert pair.check(REQUEST)[0].ids == [3]


def test_a_server_launches_every_variant_before_it_is_ready(monkeypatch):
    from mirach_kernels.gpu.device import Device

    launch, variants = Device.launch, set()

    def noting(device, kernel, *arguments, **sizes):
        variants.add(
            (kernel.__name__, sizes.get("EXPERTS"), sizes.get("PATHS", 1) > 1, sizes.get("CONTROLLED"))
        )
        launch(device, kernel, *arguments, **sizes)

    monkeypatch.setattr(Device, "launch", noting)
    monkeypatch.setattr(warming, "_exercise", lambda *_: None)
    monkeypatch.setattr(warming.gc, "freeze", lambda: None)
    warming.warm(index := Index(3, backend="gpu"))
    names = Counter(name for name, *_ in variants)
    assert names == {"scan": 8, "score_exactly": 2, "raise_threshold": 1, "clear": 1, "expand": 1, "match": 1}
    assert len(index) == 0


@pytest.mark.parametrize("shared_from", [0.0, 2.0], ids=["shared tiles", "a tile a path"])
def test_the_launch_settings_of_a_card(twins, shared_from):
    from mirach_kernels.gpu.settings import Settings

    world, pair = World(7, 30, 130), twins(130, ATTRIBUTES, LABELS)
    pair.backend.device.settings = Settings(shared_from=shared_from)
    pair.backend.device.tile = lambda setting, needed: setting
    pair.apply(world.records(40))
    assert any(reply.ids or reply.paths for reply in pair.check(*(world.request() for _ in range(3))))
