"""The logs as tensors to train on."""

import numpy as np
import torch

from mirach_features.offline.backfill import Backfill
from mirach_model.data.events import NO_AD
from mirach_model.data.examples import TEST, TRAIN, VALIDATION
from mirach_model.data.features import backfill, user_features
from mirach_model.data.history import History
from mirach_model.data.logs import Logs
from mirach_model.inputs.ads import AdInputs
from mirach_model.inputs.scales import Vocabulary
from mirach_model.inputs.sentences import SentenceEncoder, principal_directions, projected
from mirach_model.inputs.users import UserArrays, UserInputs
from mirach_model.settings import Recipe, Settings
from mirach_model.towers.sizes import Sizes
from mirach_protocol.errors import InvalidInput

MAX_IDS = 1 << 20
_ENGAGEMENTS_AN_ID = 3  # an ad with fewer is known by its content alone
_FITTED_EXAMPLES = 100_000


class Dataset(History):
    """Training and validation examples. `ads` has a row for each of the catalogue's, after an empty one."""

    def __init__(
        self,
        logs: Logs,
        recipe: Recipe,
        device: str = "cpu",
        progress: bool = False,
        cuts_us: list[int] | None = None,
    ) -> None:
        super().__init__(logs, recipe, cuts_us)
        self.examples = examples = self.examples.take(self.examples.parts != TEST)
        self.doubts: list[str] = []
        events, is_training = self.events, examples.parts == TRAIN
        if not all(examples.clicked[examples.parts == part].any() for part in (TRAIN, VALIDATION)):
            need = "at three different times" if recipe.split == "time" else "three to a user"
            raise InvalidInput(f"{events.table.name}: to hold some clicks out, it needs them {need}")
        self.exposures = self.counts(is_training)
        if np.count_nonzero(self.exposures) < 2:
            raise InvalidInput(f"{events.table.name}: training needs at least two ads")

        trained = examples.rows[is_training]
        others = events.is_engagement & ~events.is_click & (events.times_us <= events.times_us[trained[-1]])
        engaged = np.append(events.ads[examples.rows[is_training & examples.clicked]], events.ads[others])
        ids = Vocabulary.fit(engaged, _ENGAGEMENTS_AN_ID, MAX_IDS)
        self.ad_inputs = AdInputs.fit(self.ad_features, self.exposures > 0, ids, self.doubts)
        sentences = self._read_text(recipe.text_encoder, device, progress)
        self.ads = self.ad_inputs.arrays(np.append(NO_AD, self.catalogue.keys), self.ad_features, sentences)

        configs = user_features(events, self.profiles, recipe, logs.features, self.doubts)
        sample = trained[:: len(trained) // _FITTED_EXAMPLES + 1]
        job = backfill(configs, events, self.profiles, recipe, np.append(sample, examples.rows))
        owners = np.where(events.is_anonymous[sample], ~sample, events.owners[sample])
        self.user_inputs = UserInputs.fit(configs, self.catalogue, ids, job.values(0, len(sample)), owners)
        self.users = user_arrays(self.user_inputs, job, len(sample))
        self.targets = torch.from_numpy(self.catalogue.rows(events.ads[examples.rows]))

    def sizes(self, settings: Settings) -> Sizes:
        return Sizes(
            dim=settings.dim,
            hidden=settings.hidden,
            interests=settings.interests,
            gated=settings.gated,
            history=self.users.recent.shape[1],
            surfaces=self.users.surfaces.shape[1],
            ids=len(self.ad_inputs.ids),
            ad_tokens=len(self.ad_inputs.tokens),
            ad_numbers=self.ads.positions.shape[1],
            ad_vectors=self.ads.vectors.shape[1],
            sentences=self.ads.sentences.shape[1],
            user_tokens=len(self.user_inputs.tokens),
            user_numbers=self.users.positions.shape[1],
            contexts=len(self.delivery.names),
        )

    def _read_text(self, source: str | None, device: str, progress: bool) -> np.ndarray:
        self.encoder, self.directions = None, np.zeros((1, 0), np.float32)
        if source is None:
            return np.zeros((len(self.ad_features), 0), np.float32)
        if not self.ad_inputs.has_text:
            raise InvalidInput("a text encoder needs ads with text in their features, such as a title")
        self.encoder = SentenceEncoder(lambda: source, device)
        vectors = self.encoder.encode(list(map(self.ad_inputs.text, self.ad_features)), progress)
        self.directions = principal_directions(vectors)
        return projected(vectors, self.directions)


def user_arrays(inputs: UserInputs, job: Backfill, first: int = 0) -> UserArrays:
    parts = [inputs.arrays(job.values(start, start + 8192)) for start in range(first, len(job), 8192)]
    return UserArrays(*map(torch.cat, zip(*parts, strict=True)))
