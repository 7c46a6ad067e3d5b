"""How different, how repetitive and how often cut short each kind of caption is."""

import random
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table

import mmbench
from mmbench.pipelines import Answer

# Cosines and the text encoder's cuts are measured on this many pictures, drawn evenly from all.
SAMPLE = 1000


class Tally:
    """It keeps eight bytes a caption, and a sample."""

    def __init__(self, kinds: Sequence[str]) -> None:
        self.kinds, self.count = kinds, 0
        self._hashes = [array("q") for _ in kinds]
        self._words, self._unfinished = np.zeros((2, len(kinds)))
        self._sample: list[list[str]] = []
        self._rng = random.Random(0)

    def add(self, captions: Sequence[Answer]) -> None:
        self.count += 1
        for hashes, caption in zip(self._hashes, captions, strict=True):
            hashes.append(hash(caption.text.casefold().rstrip(" .")))
        self._words += [len(caption.text.split()) for caption in captions]
        self._unfinished += [caption.truncated for caption in captions]
        place = self.count - 1 if self.count <= SAMPLE else self._rng.randrange(self.count)
        if place < SAMPLE:
            self._sample[place : place + 1] = [[caption.text for caption in captions]]

    def report(self, backbone: str | None) -> dict[str, Any]:
        """Shares are in percent. Without a backbone there are no cosines and no count of its cuts."""
        kinds: dict[str, dict[str, Any]] = {}
        for index, (name, hashes) in enumerate(zip(self.kinds, self._hashes, strict=True)):
            repeats = np.unique(hashes, return_counts=True)[1]
            kinds[name] = {
                "words": self._words[index] / self.count,
                "duplicates": 100 * repeats[repeats > 1].sum() / self.count,
                "unfinished": 100 * self._unfinished[index] / self.count,
            }
        if backbone:
            vectors, cut = mmbench.encode_texts([text for row in self._sample for text in row], backbone)
            vectors = vectors.view(len(self._sample), len(self.kinds), -1)
            cosines, cut = (vectors @ vectors.mT).mean(dim=0), cut.view(len(self._sample), -1).double().mean(dim=0)
            for own, row, share in zip(kinds.values(), cosines.tolist(), cut.tolist(), strict=True):
                own |= {"cut": 100 * share, "cosine": dict(zip(self.kinds, row, strict=True))}
        return {"pictures": self.count, "backbone": backbone, "sample": len(self._sample), "kinds": kinds}


def print_report(report: dict[str, Any]) -> None:
    kinds, console = report["kinds"], Console(markup=False, highlight=False, emoji=False)
    columns = [name for name in ("words", "duplicates", "unfinished", "cut") if name in next(iter(kinds.values()))]
    shares = [[name, *(f"{own[column]:.1f}" for column in columns)] for name, own in kinds.items()]
    _print(console, f"Captions of {report['pictures']:,} pictures", columns, shares)
    console.print(
        "duplicates: percent that another picture has too. unfinished: percent stopped by --max-tokens."
        + f" cut: percent too long for {report['backbone']}." * bool(report["backbone"]),
        soft_wrap=True,
    )
    if report["backbone"]:
        cosines = [[name, *(f"{value:.2f}" for value in own["cosine"].values())] for name, own in kinds.items()]
        title = (
            f"\nMean cosine between the captions of one picture ({report['backbone']}, {report['sample']:,} pictures)"
        )
        _print(console, title, list(kinds), cosines)


def _print(console: Console, title: str, columns: Sequence[str], lines: Sequence[Sequence[str]]) -> None:
    table = Table("kind", box=None, pad_edge=False)
    for column in columns:
        table.add_column(column, justify="right", overflow="fold")
    for line in lines:
        table.add_row(*line)
    console.print(title, style="bold", soft_wrap=True)
    console.print(table)
