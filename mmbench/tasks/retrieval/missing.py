"""`task.missing`: what becomes of items whose media are absent or broken."""

from collections.abc import Callable, Iterable

from mmbench.errors import UsageError, some_of
from mmbench.tasks.retrieval.corpus import Item
from mmbench.tasks.retrieval.inspection import inspected


class MissingMedia:
    def __init__(self, policy: str, modalities: Iterable[str], note: Callable[[str], None]) -> None:
        self._policy, self._modalities, self._note = policy, list(modalities), note

    def without_skipped(self, split: str, items: list[Item], modalities: set[str]) -> list[Item]:
        if self._policy != "skip":
            return items
        if skipped := {item.id for item in inspected(items, modalities) if item.faults}:
            self._note(f"Skipping {len(skipped):,} of {len(items):,} {split} items: {some_of(sorted(skipped), 5)}.")
        if len(skipped) == len(items):
            raise UsageError(f"task.missing=skip leaves no {split} item: all {len(items):,} lack a usable file.")
        return [item for item in items if item.id not in skipped]

    def checked(self, split: str, items: list[Item], modalities: set[str]) -> list[Item]:
        items = inspected(items, modalities)
        if faulty := sorted((item for item in items if item.faults), key=lambda item: item.id):
            if self._policy == "error":
                lines = [f"{i.id}: {'; '.join(f'{name}: {why}' for name, why in i.faults.items())}" for i in faulty]
                listing = some_of(lines, separator="\n  ")
                raise UsageError(
                    f"{len(faulty):,} of {len(items):,} {split} items have missing or undecodable media:\n  {listing}\n"
                    "Add or repair the files, choose other task.modalities, or leave those items out with "
                    "--set task.missing=skip, which makes another protocol."
                )
            self._note(f"Masking the missing or broken files of {split} items: {some_of((i.id for i in faulty), 5)}.")
        if split == "train" and len(items) < 2:
            raise UsageError("Training needs at least 2 items, since each is the other's negative.")
        for name in filter(modalities.__contains__, self._modalities):
            lacking = sum(name not in item.sources for item in items)
            if lacking == len(items) and split != "val":
                raise UsageError(f"No {split} item has any {name}. Leave it out of task.modalities.")
            if lacking and split == "test":
                self._note(f"{lacking:,} of {len(items):,} test items have no {name}; they stay, with it masked.")
        return items
