"""Retrieval's predictions: a matrix of scores, or embeddings, which are scored by their cosine."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mmbench.engine.interfaces import Answers, Outcome
from mmbench.errors import UsageError, some_of
from mmbench.storage.atomic import replacing
from mmbench.tasks import predictions as files
from mmbench.tasks.retrieval.corpus import Split

if TYPE_CHECKING:
    from mmbench.tasks.retrieval.task import RetrievalTask


class RetrievalAnswers(Answers):
    suffix = ".npz"

    def __init__(self, task: RetrievalTask) -> None:
        self.task, self.split = task, task.splits["test"]

    def questions(self, seeds: Sequence[int]) -> dict[str, list[dict[str, Any]]]:
        tables = {}
        for name, items in self.task.offered.items():
            if name != "train" or not self.task.stream:
                split = Split(items, self.task.corpus.classes)
                tables[f"{name}-items"] = [
                    {"id": item.id}
                    | {modality: source.path or source.text for modality, source in item.sources.items()}
                    | ({"class": item.captions[0]} if split.classification else {})
                    for item in items
                ]
                tables[f"{name}-texts"] = _texts(split)
        return tables

    def write(self, path: Path, outputs: Mapping[str, np.ndarray]) -> None:
        arrays: dict[str, Any] = {"text_ids": self._text_ids, "item_ids": self._item_ids, **outputs}
        with replacing(path) as file:
            np.savez(file, **arrays)

    def mark(self, path: Path) -> Outcome:
        arrays = files.read_arrays(path) if path.suffix.casefold() == ".npz" else {}
        if arrays and "ids" not in arrays:
            rows = files.order_of(files.ids_in(arrays, "text_ids", path), self._text_ids, path, "text_ids")
            columns = files.order_of(files.ids_in(arrays, "item_ids", path), self._item_ids, path, "item_ids")
            if "scores" in arrays:
                return self._of_scores(arrays, rows, columns, path)
            texts, items = (
                _matrix(arrays, f"{side}_embeddings", (len(order), None), path)[order]
                for side, order in (("text", rows), ("item", columns))
            )
        else:
            ids = self._text_ids + self._item_ids
            vectors = files.as_numbers(files.read_keyed(path, ids, "embedding"), ids, path)
            texts, items = np.split(vectors, [len(self._text_ids)])
        if texts.shape[1] != items.shape[1]:
            raise UsageError(f"{path}: texts have {texts.shape[1]:,} dimensions, and items {items.shape[1]:,}.")
        files.require_finite(texts, self._text_ids, path)
        files.require_finite(items, self._item_ids, path)
        return self._ranked(_cosines(texts, items))

    @property
    def _text_ids(self) -> list[str]:
        return [text["id"] for text in _texts(self.split)]

    @property
    def _item_ids(self) -> list[str]:
        return [item.id for item in self.split.items]

    def _of_scores(
        self, arrays: Mapping[str, np.ndarray], rows: np.ndarray, columns: np.ndarray, path: Path
    ) -> Outcome:
        def matrix(name: str) -> np.ndarray:
            return _matrix(arrays, name, (len(rows), len(columns)), path)[np.ix_(rows, columns)]

        if len(bad := np.flatnonzero(np.isnan(scores := matrix("scores")).any(axis=1))):
            ids = self._text_ids
            raise UsageError(f"{path} has NaN scores, which have no rank, for: {some_of(ids[row] for row in bad)}.")
        if "reranked" not in arrays:
            return self._ranked(scores)
        if (depth := files.array_in(arrays, "depth", path)).size != 1 or depth.dtype.kind not in "iu" or depth < 1:
            raise UsageError(f"{path}: depth should be one whole number, the length of the lists that were re-ranked.")
        return self._ranked(scores, matrix("reranked"), int(depth.item()), path)

    def _ranked(
        self, scores: np.ndarray, reranked: np.ndarray | None = None, depth: int = 0, path: Path | None = None
    ) -> Outcome:
        import torch

        from mmbench.tasks.retrieval.scoring import metrics, rank_scores

        def rescore(rows: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
            if (found := torch.from_numpy(reranked)[rows, columns]).isnan().any():
                raise UsageError(f"{path}: reranked lacks scores for some of the {depth} best pairs of a text or item.")
            return found

        return Outcome(
            metrics(rank_scores(torch.from_numpy(scores), self.split, depth, rescore), self.task.directions), {}
        )


def _texts(split: Split) -> list[dict[str, Any]]:
    """In the order of the score matrix's rows."""
    if split.classification:
        return [{"id": text, "text": text} for text in split.texts]
    named = zip(split.examples()["texts"].ids, split.pairs, strict=True)
    return [{"id": name, "text": split.texts[text], "item": split.items[item].id} for name, (text, item) in named]


def _matrix(arrays: Mapping[str, np.ndarray], name: str, shape: tuple[int, int | None], path: Path) -> np.ndarray:
    array = files.array_in(arrays, name, path)
    if array.dtype.kind not in "biuf" or array.ndim != 2 or array.shape != (shape[0], shape[1] or array.shape[1]):
        wanted = f"({shape[0]}, {shape[1] or 'd'})"
        raise UsageError(f"{path}: {name} should be numbers of shape {wanted}, but is {array.dtype} of {array.shape}.")
    return array.astype(np.promote_types(array.dtype, np.float32), copy=False)


def _cosines(texts: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Equal vectors are multiplied once, so that they tie exactly."""
    sides = []
    for vectors in (texts, items):
        lengths = np.linalg.norm(vectors.astype(np.float64), axis=1, keepdims=True)
        unit = (vectors / lengths.clip(1e-30)).astype("f")
        seen: dict[bytes, int] = {}
        sides.append((unit, np.array([seen.setdefault(row.tobytes(), index) for index, row in enumerate(unit)])))
    (queries, first_query), (gallery, first_item) = sides
    scores = queries @ gallery.T
    for view, first in ((scores, first_query), (scores.T, first_item)):
        repeats = np.flatnonzero(first != np.arange(len(first)))
        view[repeats] = view[first[repeats]]
    return scores
