"""A model as it serves."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mirach_features import Batch
from mirach_model.bundle.description import Description
from mirach_model.inputs.ads import AdInputs
from mirach_model.inputs.context import context_matrix
from mirach_model.inputs.fields import Features
from mirach_model.inputs.scales import Knots, Vocabulary
from mirach_model.inputs.sentences import SentenceEncoder, projected
from mirach_model.inputs.users import UserArrays, UserInputs
from mirach_model.towers.network import Network

_LOOKED_UP = ("ads.ids", "ads.tokens", "users.coengagement.ids")
_USERS_A_PASS = 256


class Model:
    """Thread-safe, with NumPy arrays in and out.

    Products are in float64 and rounded once, so that a result does not depend on what it was batched with.
    """

    def __init__(
        self,
        name: str,
        description: Description,
        network: Network,
        tables: dict[str, Tensor],
        encoder: SentenceEncoder | None,
    ) -> None:
        self.name, self.description, self.dim = name, description, description.sizes.dim
        self.feature_configs, self.experts = description.features, description.sizes.experts
        arrays = {key: table.numpy() for key, table in tables.items()}
        ids, catalogue, ad_tokens, user_tokens = (
            Vocabulary(arrays[key]) for key in ("ids", "catalogue", "ad_tokens", "user_tokens")
        )
        self.ad_inputs = AdInputs(description.ad_fields, ids, ad_tokens, Knots(arrays["ad_knots"]))
        self.user_inputs = UserInputs(
            self.feature_configs, catalogue, ids, user_tokens, Knots(arrays["user_knots"])
        )
        self._ads, self._sentences = tables["catalogue_ads"], tables["catalogue_sentences"]
        self._encoder, self._directions = encoder, arrays["directions"]
        for key, weights in [*network.named_parameters(), *network.named_buffers()]:
            weights.requires_grad = False
            if key not in _LOOKED_UP:
                weights.data = weights.data.double()
        self._network, self._scale = network, float(network.calibration.log_scale.exp())
        self.is_steered = bool(network.calibration.steering.any())  # whether delivery moves vectors too

    def prepare_ads(self) -> None:
        """Loads the text encoder now, if there is one. Otherwise the first ad with text does."""
        if self._encoder:
            self._encoder.encode(["ad"])

    def check_features(self, features: Features) -> None:
        self.ad_inputs.check(features)

    def check_context(self, context: Features) -> None:
        context_matrix([context], self.description.context)

    @torch.inference_mode()
    def read_ads(self, ids: Sequence[int] | np.ndarray, features: Sequence[Features]) -> np.ndarray:
        """float32 [ads, dim + 1]: all that no delivery changes. The features have passed `check_features`."""
        sentences = np.zeros((len(features), self._sentences.shape[1]), np.float32)
        if self._encoder and any(texts := list(map(self.ad_inputs.text, features))):
            sentences = projected(self._encoder.encode(texts), self._directions)
        tower = self._network.ads
        content = tower.content(self.ad_inputs.arrays(np.asarray(ids, np.int64), features, sentences))
        vectors, biases = tower.head.forward(content.double())
        return torch.cat([vectors, biases[:, None]], 1).float().numpy()

    @torch.inference_mode()
    def encode_ads(
        self, content: np.ndarray, contexts: Sequence[Features] | np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Vectors and biases. `contexts` may also be a matrix with a column for each of the model's names."""
        if not (isinstance(contexts, np.ndarray) and contexts.ndim == 2):
            contexts = context_matrix(list(contexts), self.description.context)
        calibration, own = self._network.calibration, torch.from_numpy(content[:, -1].astype(np.float64))
        inputs, vectors = calibration.inputs(torch.from_numpy(contexts)), content[:, :-1].copy()
        if self.is_steered:
            vectors += calibration.shifts(inputs).float().numpy()
        return vectors, calibration.forward(own, inputs).float().numpy()

    def encode_users(self, batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Values, keys and biases. It sets torch to one thread, as idle ones spin beside the engine."""
        if torch.get_num_threads() > 1:
            torch.set_num_threads(1)
        return self.encode_arrays(self.user_inputs.arrays(batch))

    @torch.inference_mode()
    def encode_arrays(self, users: UserArrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if len(users.recent) > _USERS_A_PASS:
            parts = zip(*(each.split(_USERS_A_PASS) for each in users), strict=True)
            encoded = zip(*(self.encode_arrays(UserArrays(*part)) for part in parts), strict=True)
            return tuple(map(np.concatenate, encoded))  # type: ignore[return-value]
        ads, sentences = functional.embedding(users.recent, self._ads).double(), self._sentences
        if self._encoder:
            sentences = functional.embedding(users.recent, sentences).double()
        values, keys, biases = (each.numpy() for each in self._network.users.forward(users, ads, sentences))
        return _single(values * self._scale), _single(keys), _single(biases)


def _single(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32, order="C")
