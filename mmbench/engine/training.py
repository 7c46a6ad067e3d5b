"""The one training loop."""

import math
import time
from contextlib import nullcontext
from typing import Any

import torch

from mmbench.console import progress
from mmbench.engine import weights
from mmbench.engine.interfaces import Budget, Trial
from mmbench.engine.provenance import Activations
from mmbench.errors import MMBenchError, UsageError
from mmbench.runtime import Runtime


def train(trial: Trial, runtime: Runtime, budget: Budget, label: str) -> dict[str, Any]:
    """Leave the selected weights in the trial's model, and return what happened on the way."""
    if trial.method.defines("fit"):
        trial.fit()
        return {}
    method, accelerator = trial.method, runtime.accelerator
    if not any(parameter.requires_grad for parameter in trial.model.parameters()):
        raise UsageError(f"{label}: the method has a loss but no parameter to train. Try --set method.tuning=full.")
    steps = budget.epochs * trial.steps_per_epoch
    optimizer, schedule = method.optimizer(list(trial.towers.parameters()), steps)
    model = accelerator.prepare_model(trial.model)
    scaler = torch.amp.GradScaler(runtime.device.type, enabled=runtime.precision == "fp16")

    # Epoch 0, the untrained model, competes too: training must earn its place.
    validation, losses = [_validate(trial, runtime, trial.validates_every_epoch)], []
    selected, best = 0, weights.snapshot(trial.model, trial.towers)
    activations, seconds = Activations(), []
    with progress(label, steps) as advance:
        for epoch in range(1, budget.epochs + 1):
            model.train()
            total, started = torch.zeros((), device=runtime.device), time.perf_counter()
            for step, batch in enumerate(trial.batches(epoch)):
                with runtime.autocast(), activations if (epoch, step) == (1, 0) else nullcontext():
                    loss = model(batch)
                accelerator.backward(scaler.scale(loss))
                if method.options.clip_norm:
                    scaler.unscale_(optimizer)
                    accelerator.clip_grad_norm_(model.parameters(), method.options.clip_norm)
                scaler.step(optimizer)
                scaler.update()
                schedule.step()
                optimizer.zero_grad()
                with torch.no_grad():
                    method.after_step()
                    total += loss
                advance(1)
            # Read once an epoch, so that a GPU does not wait for the host at each step.
            losses.append(total.item() / trial.steps_per_epoch)
            if not math.isfinite(losses[-1]):
                raise MMBenchError(f"{label}: the loss was not finite in epoch {epoch}. Try a lower method.lr.")
            method.after_epoch(epoch)
            runtime.share_buffers(trial.model)
            validation.append(_validate(trial, runtime, trial.validates_every_epoch or epoch == budget.epochs))
            if validation[-1] > validation[selected] if budget.select == "best" else epoch == budget.epochs:
                selected, best = epoch, weights.snapshot(trial.model, trial.towers)
            seconds.append(time.perf_counter() - started)
            if budget.patience and epoch - selected >= budget.patience:
                break
    accelerator.free_memory()
    weights.restore(trial.model, trial.towers, best)
    trial.model.eval()
    method.finalize()
    return {
        "steps": len(losses) * trial.steps_per_epoch,
        "selected_epoch": selected,
        "validation": validation,
        "loss": losses,
        "epoch_seconds": seconds,
        "activation_bytes": activations.bytes,
    }


def _validate(trial: Trial, runtime: Runtime, wanted: bool) -> Any:
    if not wanted:
        return None
    trial.model.eval()
    with torch.no_grad():
        return runtime.from_main(trial.validate())
