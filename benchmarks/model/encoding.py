"""How fast the ad tower runs, and training, at the default sizes. It counts CPU time, on one thread."""

import tempfile
import time
from pathlib import Path

import torch

from benchmarks.report import Report
from mirach.demo.audience import simulate
from mirach_model.bundle import load_model
from mirach_model.bundle.saving import save_bundle
from mirach_model.data.dataset import Dataset
from mirach_model.data.logs import Logs
from mirach_model.settings import Recipe, Settings
from mirach_model.training.processes import Team
from mirach_model.training.trainer import Trainer

_ADS_A_CALL = 1000


def run(report: Report, smoke: bool, seed: int) -> str:
    count = 200 if smoke else 50_000
    log = simulate(count, 50, count // 25, 8 * count, seed)
    ads = {
        ad: own
        | {"title": f"offer {ad % 997} of kind {ad % 89}", "tags": [ad % 31, ad % 211], "price": ad % 500}
        for ad, own in log.ads.items()
    }
    torch.set_num_threads(1)
    data = Dataset(Logs(log.clicks(), ads, log.profiles), Recipe())
    trainer = Trainer(data, Settings(epochs=1), Team(torch.device("cpu")))
    start = time.process_time()
    network = trainer.fit(None, lambda _: None).network
    trained_s = time.process_time() - start
    with tempfile.TemporaryDirectory() as folder:
        save_bundle(Path(folder) / "model", "model", network, data, {})
        model = load_model(Path(folder) / "model")

    features, read_s, encoded_s = list(ads.values()), 0.0, 0.0
    for first in range(0, count, _ADS_A_CALL):
        part, start = features[first : first + _ADS_A_CALL], time.process_time()
        for each in part:
            model.check_features(each)
        content = model.read_ads(range(first, first + len(part)), part)
        read = time.process_time()
        model.encode_ads(content, [{"clicks_1h": 3, "clicks_24h": 40}] * len(part))
        read_s, encoded_s = read_s + read - start, encoded_s + time.process_time() - read
    report.section(f"One core, {count:,} synthetic ads of five features, without a sentence encoder")
    report.note("Training", f"{len(data.targets) / trained_s:,.0f} examples/s")
    report.note("Checking and encoding a new ad", f"{count / (read_s + encoded_s):,.0f} ads/s")
    report.note("Encoding it again, for a delivery record", f"{count / encoded_s:,.0f} ads/s")
    return f"{count / (read_s + encoded_s):,.0f} ads/s encoded"
