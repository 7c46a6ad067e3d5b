"""A job is one row of a result: a method with its options and conditions, and the seeds to run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from mmbench.backbones.resolve import Backbone
from mmbench.engine import ENGINE_VERSION
from mmbench.engine.checkpoints import Trained
from mmbench.engine.choices import Choice
from mmbench.engine.interfaces import Conditions, Task
from mmbench.engine.origin import Kept, Origin
from mmbench.errors import NotApplicable, UsageError
from mmbench.leaderboard.records import Entry, Protocol
from mmbench.options import TRAINABLE, FitOptions, MethodOptions, Tuning
from mmbench.specs import MethodSpec
from mmbench.storage.hashing import digest


@dataclass(frozen=True)
class Job:
    choice: Choice
    options: MethodOptions
    conditions: Conditions
    entry: Entry
    seeds: Sequence[int]
    checkpoints: Mapping[int, Kept] = field(default_factory=dict)  # by seed: the weights to score, or to start from

    @property
    def spec(self) -> MethodSpec:
        return self.choice.spec

    @property
    def training_options(self) -> MethodOptions:
        """The options under which its weights are trained: those that act only at test time are left alone."""
        fields = type(self.options).model_fields
        return self.options.model_copy(update={name: fields[name].default for name in self.spec.test_time})

    def weights_name(self, seed: int) -> str:
        entry, options = self.entry, self.training_options.model_dump(mode="json")
        key = digest(entry.protocol, entry.conditions, options, entry.source_hash, entry.engine_version)
        key = digest(key, self.checkpoints[seed].checksum) if self.checkpoints else key
        return f"{key}-seed{seed}.safetensors"

    def about_weights(
        self, task: str, backbone: Backbone, seed: int, shape: Mapping[str, Any], seen: np.ndarray
    ) -> tuple[Origin, np.ndarray]:
        """Weights have also seen all that those they started from have."""
        entry, conditions, start = self.entry, self.conditions, self.checkpoints.get(seed)
        origin = Origin(
            method=self.choice.trained_as,
            family=self.spec.family,
            task=task,
            protocol=entry.protocol,
            seed=seed,
            options=self.training_options.model_dump(mode="json"),
            changed=[key for key in entry.changed if key not in self.spec.test_time],
            backbone=conditions.backbone,
            local=bool(conditions.backbone) and Path(backbone.main.reference).is_absolute(),
            revision=conditions.revision,
            encoders={tower: dict(encoder) for tower, encoder in conditions.encoders.items()},
            tuning=conditions.tuning,
            training=digest(entry.conditions, entry.source_hash, entry.engine_version),
            inputs={
                "modalities": "+".join(conditions.modalities),
                "precision": conditions.precision,
                **conditions.preprocessing,
            },
            shape=dict(shape),
            lineage=[*start.origin.lineage, start.origin.protocol] if start else [],
        )
        return origin, np.union1d(seen, start.seen()) if start else seen


def training_conditions(
    choice: Choice, options: MethodOptions, task: Task, backbone: Backbone, start: Trained | None = None
) -> Conditions:
    tuning, only = _tuning(choice, options, task, backbone), choice.modalities
    if start:
        if tuning == "zero-shot":
            raise UsageError("With method.tuning=zero-shot there is nothing to fine-tune. Use --checkpoint.")
        if start.origin.tuning in TRAINABLE and tuning != start.origin.tuning:
            raise UsageError(
                f"The checkpoint's towers were tuned with {start.origin.tuning}, which {tuning} would undo."
            )
        if start.origin.tuning == "lora" and options.model_dump()["lora_rank"] != start.origin.options["lora_rank"]:
            raise UsageError(f"The checkpoint's adapters have the rank {start.origin.options['lora_rank']}. Keep it.")
        only = task.modalities_of(start.origin)
    towers, preprocessing = task.inputs(backbone, tuning, only)
    if len(towers) < (fewest := options.needs().modalities):
        raise NotApplicable(f"{choice.name} needs at least {fewest} modalities, but has only {', '.join(towers)}.")
    preprocessing |= task.meet(choice.name, options.needs(), backbone, list(towers), tuning)
    conditions = _conditions(options, task, backbone, tuning, towers, preprocessing)
    if not start:
        return conditions
    shared = {"seed": start.origin.seed} if len(start.seeds) == 1 else {}
    return replace(conditions, init=start.source | shared | {"options": digest(start.origin.options)})


def checkpoint_conditions(trained: Trained, task: Task, backbone: Backbone) -> Conditions:
    origin = trained.origin
    towers, preprocessing = task.inputs_of(origin, backbone)
    preprocessing = (
        task.meet(trained.choice.name, trained.options.needs(), backbone, list(towers), "zero-shot") | preprocessing
    )
    return _conditions(trained.options, task, backbone, "zero-shot", towers, preprocessing, trained.source)


def training_job(
    choice: Choice,
    asked: MethodOptions,
    conditions: Conditions,
    protocol: Protocol,
    code: str,
    backbone: Backbone,
    seeds: Sequence[int],
    recipe: Mapping[str, Any],
) -> Job:
    options, default = (
        o.resolved(conditions.tuning, backbone.main.pretrained)
        for o in (asked, replace(choice, preset={}).options(recipe))
    )
    values, defaults = options.model_dump(mode="json"), default.model_dump(mode="json")
    untrained = conditions.tuning == "zero-shot" and not asked.needs().random
    deterministic = untrained if choice.spec.deterministic is None else choice.spec.deterministic
    changed = {key: value for key, value in values.items() if key in asked.model_fields_set and value != defaults[key]}
    entry = Entry(protocol.key, choice.name, conditions.as_dict(), values, changed, code, ENGINE_VERSION, deterministic)
    return Job(choice, options, conditions, entry, (0,) if deterministic else sorted(seeds))


def checkpoint_job(trained: Trained, conditions: Conditions, protocol: Protocol, code: str) -> Job:
    choice, origin = trained.choice, trained.origin
    values, defaults = trained.options.model_dump(mode="json"), choice.options({}).model_dump(mode="json")
    keys = [*origin.changed, *(key for key in choice.spec.test_time if values[key] != defaults[key])]
    changed = {key: value for key, value in values.items() if key in keys}
    entry = Entry(protocol.key, choice.name, conditions.as_dict(), values, changed, code, ENGINE_VERSION, False)
    return Job(choice, trained.options, conditions, entry, list(trained.seeds), trained.seeds)


def _conditions(
    options: MethodOptions,
    task: Task,
    backbone: Backbone,
    tuning: Tuning,
    towers: Mapping[str, str],
    preprocessing: Mapping[str, Any],
    checkpoint: Mapping[str, Any] | None = None,
) -> Conditions:
    needs = options.needs()
    others = {tower: backbone.provider(tower) for tower in towers.values() if tower and not backbone.aligned(tower)}
    others = (others if needs.backbone else {}) | task.other_models(needs, backbone)
    used = needs.backbone and task.uses_backbone(backbone, checkpoint["tuning"] if checkpoint else tuning)
    return Conditions(
        backbone=backbone.main.name if used else "",
        revision=backbone.main.revision if used else "",
        encoders={tower: {"backbone": other.name, "revision": other.revision} for tower, other in others.items()},
        precision=backbone.options.precision,
        tuning=tuning,
        modalities=list(towers),
        preprocessing=preprocessing,
        rerank=options.needs().rerank,
        checkpoint=checkpoint,
    )


def _tuning(choice: Choice, options: MethodOptions, task: Task, backbone: Backbone) -> Tuning:
    asked: Any = getattr(options, "tuning", "auto")
    if asked != "auto":
        tuning = asked
    elif not isinstance(options, FitOptions) or task.budget is None:
        tuning = "zero-shot"
    else:
        from_scratch = hasattr(options, "tuning") and not backbone.main.pretrained
        tuning = "full" if from_scratch and task.uses_backbone(backbone, "full") else "heads"
    if tuning in ("lora", "full") and not task.uses_backbone(backbone, tuning):
        raise UsageError(f"method.tuning={tuning} trains a text encoder, but this data has features and no raw text.")
    if task.budget is None and (tuning != "zero-shot" or options.needs().training):
        tuned = "" if tuning == "zero-shot" else f" with method.tuning={tuning}"
        raise NotApplicable(f"{choice.name}{tuned} needs training data, and there is none here. See --data.")
    if tuning == "zero-shot" and options.needs().training:
        raise NotApplicable(f"{choice.name} has to be trained, so method.tuning cannot be zero-shot.")
    if tuning == "lora" and not backbone.main.pretrained:
        raise UsageError(f"LoRA adapts pretrained weights, and {backbone.main.name} has none. Use method.tuning=full.")
    return tuning
