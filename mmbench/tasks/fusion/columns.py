"""A column serves one modality: `load` reads rows on the host, and `encode` makes them a stream on the device."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from mmbench.backbones.words import WordEncoder
from mmbench.ops import prefix_mask, to_device
from mmbench.tasks.fusion.noise import FeatureNoise, misspell, picture_noise
from mmbench.tasks.fusion.splits import id_hashes
from mmbench.tasks.fusion.stream import Stream
from mmbench.tasks.fusion.task import FusionTask
from mmbench.tasks.fusion.writing import row_slices


class Column:
    shape: tuple[int, ...]  # of one step
    noise_kind: str

    def __init__(self, task: FusionTask, name: str, device: torch.device) -> None:
        self.task, self.name, self.device = task, name, device
        self.lengths = task.samples.lengths(name)

    def load(self, rows: np.ndarray) -> Any:
        raise NotImplementedError

    def encode(self, loaded: Any, keys: torch.Tensor) -> Stream:
        raise NotImplementedError

    def noise(self, rows: np.ndarray, clean: Stream) -> Callable[[float], Stream]:
        """These rows at any level of noise."""
        raise NotImplementedError

    def _noise_seeds(self, rows: np.ndarray) -> list[int]:
        return id_hashes(np.char.add(f"{self.name} ", self.task.samples.ids[rows])).tolist()


class StoredColumn(Column):
    """Features or pictures, straight from the mapped file."""

    def __init__(self, task: FusionTask, name: str, device: torch.device) -> None:
        super().__init__(task, name, device)
        self.shape, self._steps = task.samples.shapes[name], task.samples.steps(name)
        self.noise_kind = "pictures" if len(self.shape) == 3 else task.options.noise
        self._starts = self.lengths.cumsum() - self.lengths
        self.lengths = self.lengths.clip(max=task.max_steps) if task.max_steps else self.lengths
        self.scaling = self._statistics() if task.options.standardise and len(self.shape) == 1 else None

    def load(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lengths = self.lengths[rows]
        steps = np.arange(max(1, lengths.max()))
        mask = steps < lengths[:, None]
        valid = self._steps[(self._starts[rows, None] + steps)[mask]]
        values = np.zeros((*mask.shape, *self.shape), self._steps.dtype)
        values[mask] = valid if self.scaling is None else (valid - self.scaling[0]) / self.scaling[1]
        return values, mask

    def encode(self, loaded: tuple[np.ndarray, np.ndarray], keys: torch.Tensor) -> Stream:
        values, mask = (to_device(each, self.device) for each in loaded)
        return Stream(values / 255 if values.dtype == torch.uint8 else values, mask, keys)

    def noise(self, rows: np.ndarray, clean: Stream) -> Callable[[float], Stream]:
        if self.noise_kind == "pictures":
            return picture_noise(clean, self._noise_seeds(rows))
        return FeatureNoise(clean, self._noise_seeds(rows), whole_samples=self.noise_kind == "multibench")

    def _statistics(self) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's mean and deviation over the valid training steps."""
        steps = np.concatenate([self._starts[row] + np.arange(self.lengths[row]) for row in self.task.rows["train"]])
        parts = [steps[some] for some in row_slices(len(steps), self._steps)]
        mean = sum(self._steps[part].sum(axis=0, dtype=np.float64) for part in parts) / len(steps)
        variance = sum(np.square(self._steps[part] - mean).sum(axis=0) for part in parts) / len(steps)
        # A feature that never varies would otherwise be divided by its rounding error.
        return np.asarray(mean), np.where(np.sqrt(variance) > 1e-6 * np.abs(mean), np.sqrt(variance), 1)


class TextColumn(Column):
    """Raw text, through the backbone."""

    noise_kind = "typos"

    def __init__(self, task: FusionTask, name: str, device: torch.device, encoder: WordEncoder) -> None:
        super().__init__(task, name, device)
        self.encoder, self._words = encoder, task.samples.words[name]
        # MMSA aligns sound and picture with BERT's tokens, whose number another tokeniser or a typo may change.
        self._keeps_steps = task.about.aligned and name in task.samples.shapes

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (self.encoder.width,)

    def texts(self, rows: np.ndarray, level: float = 0) -> list[list[str]]:
        clean = [self._words[row] for row in rows]
        return [misspell(*pair, level) for pair in zip(clean, self._noise_seeds(rows), strict=True)] if level else clean

    def load(self, rows: np.ndarray, level: float = 0) -> tuple[list[list[str]], np.ndarray]:
        return self.texts(rows, level), self.lengths[rows]

    def encode(self, loaded: tuple[list[list[str]], np.ndarray], keys: torch.Tensor) -> Stream:
        texts, lengths = loaded
        states = self.encoder.states(texts)
        if self._keeps_steps:
            states = list(map(_stretched, states, lengths.tolist(), strict=True))
        states = [each[: self.task.max_steps] for each in states]
        values = to_device(torch.nn.utils.rnn.pad_sequence(states, batch_first=True), self.device).float()
        mask = prefix_mask(to_device([len(each) for each in states], self.device), values.shape[1])
        return Stream(values, mask, keys).padded_to(max(1, values.shape[1]))

    def noise(self, rows: np.ndarray, clean: Stream) -> Callable[[float], Stream]:
        return lambda level: self.encode(self.load(rows, level), clean.keys)


def _stretched(states: torch.Tensor, steps: int) -> torch.Tensor:
    if len(states) in (0, steps) or not steps:
        return states[:steps]
    return torch.nn.functional.adaptive_avg_pool1d(states.T.float(), steps).T
