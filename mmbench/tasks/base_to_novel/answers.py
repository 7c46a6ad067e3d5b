"""Classification's predictions: for each picture, the name of one of its own set's classes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mmbench.engine.interfaces import Answers, Outcome
from mmbench.errors import UsageError, some_of
from mmbench.tasks import predictions as files
from mmbench.tasks.base_to_novel.metrics import first_places, hits, metrics
from mmbench.tasks.base_to_novel.sets import PictureSet

if TYPE_CHECKING:
    from mmbench.tasks.base_to_novel.task import FewShotTask


class FewShotAnswers(Answers):
    def __init__(self, task: FewShotTask) -> None:
        self.task = task

    def questions(self, seeds: Sequence[int]) -> dict[str, list[dict[str, Any]]]:
        task = self.task
        tables = {"test": [row | {"set": name} for name, own in task.tests.items() for row in _rows(name, own)]}
        tables["classes"] = [
            {"set": name, "label": label, "text": own.template.replace("{}", plain)}
            for name, own in ({"train": task.train} | task.tests).items()
            for label, plain in zip(_labels(own), own.names, strict=True)
        ]
        for seed in seeds if task.budget else ():
            tables |= {
                f"{name}-seed{seed}": _rows(name, own)
                for name, own in zip(("train", "val"), task.shots(seed), strict=True)
            }
        return tables

    def write(self, path: Path, outputs: Mapping[str, np.ndarray]) -> None:
        """Classes that tie are listed together. A set that the method leaves unscored has nulls."""
        rows = []
        for name, own in self.task.tests.items():
            labels = np.array(_labels(own))
            for row, first in zip(_rows(name, own), first_places(outputs[name]), strict=True):
                chosen = labels[first].tolist()
                rows.append({"id": row["id"], "label": chosen[0] if len(chosen) == 1 else chosen or None})
        files.write_lines(path, rows)

    def mark(self, path: Path) -> Outcome:
        ids = {name: [row["id"] for row in _rows(name, own)] for name, own in self.task.tests.items()}
        given = iter(files.read_keyed(path, [each for own in ids.values() for each in own], "label"))
        found = {}
        for name, own in self.task.tests.items():
            chosen = [
                each if isinstance(each, list) else [each] * (each is not None)
                for each in islice(given, len(ids[name]))
            ]
            if any(chosen) and (blank := [id_ for id_, labels in zip(ids[name], chosen, strict=True) if not labels]):
                raise UsageError(f"{path} has no label for: {some_of(blank)}. Only a whole set may be left blank.")
            rows = [row for row, labels in enumerate(chosen) for _ in labels]
            flat, logits = [each for labels in chosen for each in labels], np.zeros((len(chosen), len(own.names)), "f")
            logits[rows, files.class_numbers(flat, _labels(own), [ids[name][row] for row in rows], path)] = 1
            found[name] = {"": hits(logits if rows else logits + np.nan, own.labels)}
        return Outcome(metrics(found), {})


def _labels(pictures: PictureSet) -> list[str]:
    """Two of ImageNet's names occur twice, and the second is numbered."""
    seen, labels = Counter[str](), []
    for name in pictures.names:
        seen[name] += 1
        labels.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return labels


def _rows(name: str, pictures: PictureSet) -> list[dict[str, Any]]:
    labels = _labels(pictures)
    return [{"id": f"{name}/{each.id}", "image": each.path, "label": labels[each.label]} for each in pictures.pictures]
