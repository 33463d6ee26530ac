"""From logs to a bundle."""

import tempfile
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import TypeVar

import msgspec

from mirach_model.bundle.description import KIND
from mirach_model.bundle.folders import check_free, check_name
from mirach_model.bundle.saving import save_bundle
from mirach_model.data.dataset import Dataset
from mirach_model.data.logs import Logs
from mirach_model.settings import Recipe, Settings
from mirach_model.training.calibration import calibrate
from mirach_model.training.checkpoints import Checkpoint, Epoch
from mirach_model.training.objective import Objective
from mirach_model.training.processes import Team, joined
from mirach_model.training.summary import summary
from mirach_model.training.trainer import Trainer
from mirach_protocol.errors import InvalidInput
from mirach_protocol.shapes import to_shape

Say = Callable[[str], None]
Struct = TypeVar("Struct", bound=msgspec.Struct)


class Provenance(msgspec.Struct):
    """A bundle's `training`."""

    recipe: Recipe
    settings: Settings
    cuts_us: list[int]
    has_impressions: bool
    epochs: list[Epoch]


def train(
    logs: Logs,
    out: str | PathLike[str],
    recipe: Recipe = Recipe(),  # noqa: B008 - it is frozen
    settings: Settings = Settings(),  # noqa: B008
    *,
    name: str = "model",
    device: str = "auto",
    overwrite: bool = False,
    say: Say | None = None,
) -> bool:
    """Whether this process wrote the bundle: under torchrun, only the first does.

    The checkpoint is `OUT.checkpoint`, until the bundle is written. `say` takes lines of progress.
    """
    out, recipe, settings = Path(out).resolve(), _checked(recipe), _checked(settings)
    check_name(name)
    check_free(out, KIND, overwrite)
    if out.is_mount() or out == Path.cwd():
        raise InvalidInput(f"{out} cannot be replaced in one step; name a folder inside it")
    out.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=out.parent).close()  # fails now, not after an epoch
    with joined(device) as team:
        say = say if team.rank == 0 else None
        data = Dataset(logs, recipe, str(team.device), progress=say is not None)
        for line in summary(data) if say else ():
            say(line)  # type: ignore[misc]
        checkpoint = Checkpoint(out.with_name(f"{out.name}.checkpoint"), data, settings, team.size, overwrite)
        fit(data, settings, out, team, name, overwrite, checkpoint, say)
        if team.rank == 0:
            checkpoint.remove()
        return team.rank == 0


def fit(
    data: Dataset,
    settings: Settings,
    out: Path,
    team: Team,
    name: str = "model",
    overwrite: bool = False,
    checkpoint: Checkpoint | None = None,
    say: Say | None = None,
) -> Objective:
    """For several models from one dataset."""
    trainer = Trainer(data, settings, team)
    best = trainer.fit(checkpoint, say or (lambda _: None), progress=say is not None)
    if team.rank == 0:
        calibrate(best, data, settings.seed)
        made = Provenance(data.recipe, settings, data.cuts_us, data.has_impressions, trainer.epochs)
        save_bundle(out, name, best.network, data, msgspec.to_builtins(made), overwrite)
    return best


def _checked(given: Struct) -> Struct:
    return to_shape(msgspec.structs.asdict(given), type(given))
