"""Labelled pictures, as the readers give them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mmbench.storage.hashing import digest
from mmbench.tasks.base_to_novel.catalogue import DEFAULT_TEMPLATE
from mmbench.tasks.tabular import tidy


class Picture(NamedTuple):
    id: str  # its path within the dataset
    label: int
    root: Path

    @property
    def path(self) -> Path:
        return self.root / self.id


@dataclass
class Collection:
    """One dataset or domain. Labels count from 0, in the order that decides which classes are base."""

    names: Sequence[str]
    splits: dict[str, list[Picture]]  # among train, val and test
    keys: Sequence[str] = ()  # what identifies each class in another domain; by default its name
    template: str = DEFAULT_TEMPLATE
    deviations: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    from_hub: bool = False

    def __post_init__(self) -> None:
        self.names = [tidy(name.replace("_", " ")) for name in self.names]
        self.keys = self.keys or [name.casefold() for name in self.names]
        self.splits = {split: pictures for split, pictures in self.splits.items() if pictures}


def shuffled(pictures: Iterable[Picture], purpose: object) -> list[Picture]:
    """An order that depends on the ids and the purpose alone, so a file's row order never matters."""
    return sorted(pictures, key=lambda picture: digest(purpose, picture.id))


def by_class(pictures: Iterable[Picture]) -> dict[int, list[Picture]]:
    classes = defaultdict(list)
    for picture in pictures:
        classes[picture.label].append(picture)
    return classes


def divided(pictures: Sequence[Picture], shares: dict[str, float]) -> dict[str, list[Picture]]:
    """Give each split its share of every class, and train the rest. Earlier splits are served first."""
    splits: dict[str, list[Picture]] = {split: [] for split in ("train", *shares)}
    for own in by_class(shuffled(pictures, "split")).values():
        size = len(own)
        for split, share in shares.items():
            count = min(max(1, round(share * size)), len(own) - 1)
            splits[split], own = splits[split] + own[:count], own[count:]
        splits["train"] += own
    return splits
