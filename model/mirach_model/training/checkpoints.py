"""Where training stands after an epoch. A new run goes on from there, to the same result."""

import hashlib
import shutil
from pathlib import Path

import msgspec
from torch import Tensor

from mirach_model.bundle.folders import Sealed, check_free, sealing, write_json, write_tensors
from mirach_model.data.dataset import Dataset
from mirach_model.settings import Settings
from mirach_protocol.errors import InvalidInput

_KIND, _PROGRESS, _STATE = "checkpoint", "progress.json", "state.safetensors"
_LAYOUT = 3  # of the state


class Epoch(msgspec.Struct):
    training_loss: float
    validation_loss: float


class _Progress(msgspec.Struct):
    fingerprint: str
    epochs: list[Epoch]


class Checkpoint:
    def __init__(
        self, folder: Path, data: Dataset, settings: Settings, processes: int, overwrite: bool
    ) -> None:
        self.folder, self._overwrite = folder, overwrite
        decisive = msgspec.structs.replace(settings, epochs=1, patience=1)
        digest = hashlib.sha256(msgspec.json.encode([_LAYOUT, decisive, data.recipe, processes]))
        arrays = [each.numpy() for each in (*data.users, *data.ads, data.targets)]
        for array in (*arrays, *data.examples[1:], data.events.teacher):
            digest.update(array.ravel().data)
        self._fingerprint = digest.hexdigest()

    def load(self) -> tuple[list[Epoch], dict[str, Tensor]] | None:
        if not self.folder.exists():
            return None
        check_free(self.folder, _KIND, overwrite=True)
        sealed = Sealed(self.folder, _KIND)
        progress = sealed.json(_PROGRESS, _Progress)
        if progress.fingerprint == self._fingerprint:
            return progress.epochs, sealed.tensors(_STATE)
        if not self._overwrite:
            raise InvalidInput(
                f"{self.folder} is from a run with other data or settings;"
                " repeat that command to resume it, or give --overwrite to start again"
            )
        return None

    def save(self, epochs: list[Epoch], state: dict[str, Tensor]) -> None:
        with sealing(self.folder, _KIND, "checkpoint", overwrite=True) as new:
            write_json(new / _PROGRESS, _Progress(self._fingerprint, epochs))
            write_tensors(new / _STATE, state)

    def remove(self) -> None:
        check_free(self.folder, _KIND, overwrite=True)
        shutil.rmtree(self.folder)
