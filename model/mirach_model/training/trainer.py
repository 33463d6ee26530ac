"""The loop. What is validated and kept is a running average of the weights, which is steadier."""

import math
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from mirach_model.data.dataset import Dataset
from mirach_model.data.examples import TRAIN, VALIDATION
from mirach_model.settings import Settings
from mirach_model.towers.network import Network
from mirach_model.training.checkpoints import Checkpoint, Epoch
from mirach_model.training.objective import Objective
from mirach_model.training.optimiser import Optimiser
from mirach_model.training.processes import Team
from mirach_model.training.sampling import Sampler
from mirach_protocol.errors import InvalidInput

_FEWEST_STEPS = 32  # in an epoch: a small log gets smaller batches
_STEPS_AN_AVERAGE, _AVERAGES_AN_EPOCH = 4, 128  # at least, and about at most: each one reads every weight
_VALIDATED_EXAMPLES, _VALIDATION_NEGATIVES = 50_000, 2048


class Trainer:
    def __init__(self, data: Dataset, settings: Settings, team: Team) -> None:
        self.epochs: list[Epoch] = []
        self._settings, self._team, self._sampler = settings, team, Sampler(data.exposures)
        self._live, self._averaged = (
            Objective(Network(data.sizes(settings), settings.seed), data, settings, team.device)
            for _ in range(2)
        )
        self._averaged.eval()
        self._best = self._copied()
        self._shared = team.sharing_gradients(self._live)
        self._optimiser = Optimiser(self._live, settings, team)
        self._training, validation = (
            torch.from_numpy(np.flatnonzero(data.examples.parts == part)) for part in (TRAIN, VALIDATION)
        )
        self._validation = validation[:: len(validation) // _VALIDATED_EXAMPLES + 1]
        steps = max(math.ceil(len(self._training) / (settings.batch * team.size)), _FEWEST_STEPS)
        self._steps = max(min(steps, len(self._training) // (4 * team.size)), 1)

    @property
    def best_epoch(self) -> int:
        return 1 + int(np.argmin([epoch.validation_loss for epoch in self.epochs]))

    def fit(
        self, checkpoint: Checkpoint | None, say: Callable[[str], None], progress: bool = False
    ) -> Objective:
        """Gives the best epoch's network, inside the objective that can run it."""
        if checkpoint and (saved := checkpoint.load()):
            self._restore(*saved)
            say(f"Resuming after epoch {len(self.epochs)}, from {checkpoint.folder}.")
        while not self._is_done():
            start = time.perf_counter()
            epoch = Epoch(self._train_epoch(progress), self._validate())
            if not math.isfinite(epoch.training_loss + epoch.validation_loss):
                raise InvalidInput("the loss is no longer finite; lower the learning rate")
            self.epochs.append(epoch)
            if self.best_epoch == len(self.epochs):
                self._best = self._copied()
            if checkpoint and self._team.rank == 0:
                checkpoint.save(self.epochs, self._state())
            say(
                f"Epoch {len(self.epochs)}: loss {epoch.training_loss:.4f},"
                f" on validation {epoch.validation_loss:.4f} ({time.perf_counter() - start:.1f} s)"
            )
        self._averaged.load_state_dict(self._best)
        return self._averaged

    def _is_done(self) -> bool:
        done = len(self.epochs)
        return done >= self._settings.epochs or (
            done > 0 and done - self.best_epoch >= self._settings.patience
        )

    def _train_epoch(self, progress: bool) -> float:
        settings, team, number = self._settings, self._team, len(self.epochs)
        torch.manual_seed(_seed(settings.seed, number))
        order = self._training[torch.randperm(len(self._training))]
        torch.manual_seed(_seed(settings.seed, number, team.rank + 1))
        batches = order[team.rank :: team.size].tensor_split(self._steps)
        total = torch.zeros((), device=team.device)
        between = max(_STEPS_AN_AVERAGE, self._steps // _AVERAGES_AN_EPOCH)
        shown = tqdm(batches, f"Epoch {number + 1}", leave=False, delay=2, disable=None if progress else True)
        for step, batch in enumerate(shown, number * self._steps + 1):
            loss = self._shared(batch, self._sampler.negatives(settings.negatives))
            loss.backward()
            self._optimiser.step(step)
            total += loss.detach()
            if step % between == 0 or step % self._steps == 0:
                self._average(min(between / (1 + step / 8), 1))
        return float(team.total(total)) / (self._steps * team.size)

    @torch.no_grad()
    def _average(self, share: float) -> None:
        for averaged, live in zip(self._averaged.parameters(), self._live.parameters(), strict=True):
            averaged.lerp_(live, share)

    @torch.no_grad()
    def _validate(self) -> float:
        negatives = self._sampler.negatives(_VALIDATION_NEGATIVES, torch.Generator().manual_seed(0))
        total = torch.zeros((), device=self._team.device)
        for batch in self._validation.split(256)[self._team.rank :: self._team.size]:
            total += self._averaged(batch, negatives) * len(batch)
        return float(self._team.total(total)) / len(self._validation)

    def _copied(self) -> dict[str, Tensor]:
        return {key: each.clone() for key, each in self._averaged.state_dict().items()}

    def _state(self) -> dict[str, Tensor]:
        parts = {
            "live": self._live.state_dict(),
            "averaged": self._averaged.state_dict(),
            "best": self._best,
            "optimiser": self._optimiser.state_dict(),
        }
        return {f"{part}/{key}": each for part, state in parts.items() for key, each in state.items()}

    def _restore(self, epochs: list[Epoch], state: dict[str, Tensor]) -> None:
        def part(name: str) -> dict[str, Tensor]:
            return {key.partition("/")[2]: each for key, each in state.items() if key.startswith(f"{name}/")}

        self.epochs, self._best = epochs, part("best")
        self._live.load_state_dict(part("live"))
        self._averaged.load_state_dict(part("averaged"))
        self._optimiser.load_state_dict(part("optimiser"))


def _seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])
