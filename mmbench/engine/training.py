"""The one training loop."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmbench.console import note, progress
from mmbench.engine import weights
from mmbench.engine.interfaces import Batch, Budget, Trial
from mmbench.engine.loose_state import LooseState
from mmbench.engine.method import TowerParameters
from mmbench.engine.provenance import Activations
from mmbench.engine.resuming import Saves
from mmbench.engine.run_log import Diverged, RunLog
from mmbench.errors import MMBenchError, UsageError
from mmbench.garbage import out_of_sight
from mmbench.repeatable import order_attention_gradients
from mmbench.runtime import Runtime

Part = tuple[Any, float, float | None]  # loaded inputs, their share of the batch, and this process's weight


@dataclass
class Position:
    """How far a training has come. With the model, the optimiser and the generators, this is all its state."""

    best: weights.State
    last_good: weights.State  # as the last whole epoch left them
    # From epoch 0: the untrained model competes too, since training must earn its place.
    validation: list[float | None]
    loss: list[float] = field(default_factory=list)
    epoch_seconds: list[float] = field(default_factory=list)
    selected_epoch: int = 0
    steps: int = 0
    activation_bytes: int = 0
    # Of the epoch that is under way.
    total: Tensor = field(default_factory=lambda: torch.zeros(()))
    seconds: float = 0


class Training:
    def __init__(
        self, trial: Trial, runtime: Runtime, budget: Budget, log: RunLog, saves: Saves | None, accumulate: int = 1
    ) -> None:
        self.trial, self.runtime, self.budget, self.log, self.saves = trial, runtime, budget, log, saves
        self._accumulate = 1 if trial.couples_examples else accumulate

    def run(self, label: str) -> dict[str, Any]:
        """Leave the selected weights in the trial's model, and return what happened on the way."""
        trial, started = self.trial, self.runtime.clock()
        if trial.method.defines("fit"):
            self.log.begin_at(0)
            trial.fit()
            self.log.event(trial.method.take_logged() | {"step": 0, "epoch": 0})
            return {"seconds": self.runtime.clock() - started}
        self._begin(label)
        at, earlier = self.position, sum(self.position.epoch_seconds) + self.position.seconds
        try:
            with progress(label, self._last_step - at.steps) as self._advance:
                while at.steps < self._last_step and not self._out_of_patience:
                    self._epoch(len(at.loss) + 1)
        except Diverged as error:
            raise Diverged(f"{label}: {error}") from None
        finally:
            with out_of_sight():  # or it searches all objects for garbage, while this model is still in use
                self.runtime.accelerator.free_memory()
        weights.restore(trial.model, trial.towers, at.best)
        trial.model.eval()
        trial.method.finalize()
        kept = ("steps", "selected_epoch", "validation", "loss", "epoch_seconds", "activation_bytes")
        return {name: getattr(at, name) for name in kept} | {"seconds": earlier + self.runtime.clock() - started}

    def _begin(self, label: str) -> None:
        trial, runtime, budget = self.trial, self.runtime, self.budget
        self._parameters = [parameter for parameter in trial.model.parameters() if parameter.requires_grad]
        if not self._parameters:
            raise UsageError(f"{label}: the method has a loss but no parameter to train. Try --set method.tuning=full.")
        if not (steps := budget.epochs * trial.steps_per_epoch):
            raise MMBenchError(f"{label}: the data gives no training step.")
        # The schedule is that of the whole budget, so that a run which is cut short is the start of the real one.
        self._last_step = min(steps, budget.max_steps or steps)
        self._optimizer, self._schedule = trial.method.optimizer(TowerParameters(trial.towers), steps)
        self._scaler = torch.amp.GradScaler(runtime.device.type, enabled=runtime.precision == "fp16")
        self._stateful: dict[str, Any] = {
            "optimizer": self._optimizer,
            "schedule": self._schedule,
            "scaler": self._scaler,
            "loose": LooseState(trial.method, runtime.device),
        }
        self._model = runtime.accelerator.prepare_model(trial.model)
        if saved := self.saves and self.saves.load():
            weights.restore(trial.model, trial.towers, saved["model"])
            for name, each in self._stateful.items():
                each.load_state_dict(saved[name])
            self.position = Position(**saved["position"])
            self.log.begin_at(saved["log_size"])
            note(f"{label}: going on from step {self.position.steps:,} of {self._last_step:,}.")
        else:
            self.log.begin_at(0)
            score, first = self._validate(trial.validates_every_epoch), self._snapshot()
            self.position = Position(first, first, [score])
            self.log.event({"step": 0, "epoch": 0, "validation": score})

    @property
    def _out_of_patience(self) -> bool:
        patience = self.budget.patience
        return patience is not None and len(self.position.loss) - self.position.selected_epoch >= patience

    def _epoch(self, epoch: int) -> None:
        trial, at = self.trial, self.position
        before = (epoch - 1) * trial.steps_per_epoch
        batches = islice(trial.batches(epoch), at.steps - before, self._last_step - before)
        self._model.train()
        at.total, started = at.total.to(self.runtime.device), self.runtime.clock() - at.seconds
        for ids, parts in self.runtime.read_ahead(self._load, batches):
            self.log.step(self._step(parts) | {"step": at.steps + 1, "epoch": epoch}, ids)
            at.steps, at.seconds = at.steps + 1, self.runtime.clock() - started
            self._advance(1)
            self._save_if_due(at.steps)
        self.log.flush()
        if at.steps < min(self._last_step, before + trial.steps_per_epoch):
            raise MMBenchError(f"Epoch {epoch} had {at.steps - before} of its {trial.steps_per_epoch} batches.")
        at.loss.append(at.total.item() / (at.steps - before))
        trial.method.after_epoch(epoch)
        self.runtime.share_buffers(trial.model)
        is_last = at.steps == self._last_step
        at.validation.append(score := self._validate(trial.validates_every_epoch or is_last))
        at.last_good = self._snapshot()
        if score > at.validation[at.selected_epoch] if self.budget.select == "best" else is_last:
            at.selected_epoch, at.best = epoch, at.last_good
        at.epoch_seconds.append(self.runtime.clock() - started)
        at.total, at.seconds = torch.zeros(()), 0
        self.log.event(trial.method.take_logged() | {"step": at.steps, "epoch": epoch, "validation": score})
        self._save_if_due()

    def _load(self, batch: Batch) -> tuple[Sequence[str], list[Part]]:
        everything = np.arange(len(batch.ids))
        if self.trial.couples_examples:
            return batch.ids, [(batch.load(everything), 1.0, None)]
        parts = np.array_split(everything, min(self._accumulate, len(everything)))
        shares = [(len(part) / len(everything), *self.runtime.weighted_share(part)) for part in parts]
        return batch.ids, [(batch.load(own), share, weight) for share, own, weight in shares]

    def _step(self, parts: Sequence[Part]) -> dict[str, Any]:
        runtime, method, scaler, at = self.runtime, self.trial.method, self._scaler, self.position
        found: dict[str, Any] = defaultdict(int)
        for number, (inputs, share, weight) in enumerate(parts, 1):
            counted = Activations() if (at.steps, number) == (0, 1) else None
            with runtime.accelerator.no_sync(self._model) if number < len(parts) else nullcontext():
                with runtime.autocast(), counted or nullcontext():
                    loss = self._checked(self._model(inputs))
                loss = loss if weight is None else runtime.mean_loss(loss, weight)
                order_attention_gradients(loss)
                runtime.accelerator.backward(scaler.scale(loss if share == 1 else share * loss))
            at.activation_bytes = counted.bytes if counted else at.activation_bytes
            for name, value in (method.take_logged() | {"loss": loss.detach()}).items():
                found[name] = value if share == 1 else found[name] + share * value
        scaler.unscale_(self._optimizer)
        norm = torch.nn.utils.get_total_norm(
            [each.grad for each in self._parameters if each.grad is not None], foreach=True
        )
        if method.options.clip_norm:
            torch.nn.utils.clip_grads_with_norm_(self._parameters, method.options.clip_norm, norm)
        # In float16, a gradient that overflows only tells the scaler to skip the step.
        found["gradient_norm"] = norm.nan_to_num(0, 0) if scaler.is_enabled() else norm
        found["lr"] = self._optimizer.param_groups[0]["lr"]
        scaler.step(self._optimizer)
        scaler.update()
        self._schedule.step()
        self._optimizer.zero_grad()
        with torch.no_grad():
            method.after_step()
            at.total += found["loss"]
        return method.take_logged() | found

    def _checked(self, loss: Any) -> Tensor:
        if not isinstance(loss, Tensor) or loss.ndim:
            given = f"the shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
            raise MMBenchError(
                f"{type(self.trial.method).__name__}'s loss must be one number in a tensor, not {given}."
            )
        return loss

    def _save_if_due(self, step: int = 0) -> None:
        if self.saves and self.saves.is_due(step):
            self.log.flush()  # weights that have diverged must not replace good ones
            state = {name: each.state_dict() for name, each in self._stateful.items()}
            self.saves.save(
                state | {"model": self._snapshot(), "position": vars(self.position), "log_size": self.log.size}
            )

    def _snapshot(self) -> weights.State:
        return weights.snapshot(self.trial.model, self.trial.towers)

    def _validate(self, wanted: bool) -> Any:
        if not wanted:
            return None
        self.trial.model.eval()
        with torch.no_grad():
            return self.runtime.from_main(self.trial.validate())
