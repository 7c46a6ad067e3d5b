"""Which items a retrieval task trains, validates and tests on."""

from collections.abc import Callable
from dataclasses import replace

from mmbench.errors import UsageError, some_of
from mmbench.tasks.retrieval.corpus import Corpus, Item, shuffled
from mmbench.tasks.retrieval.inspection import inspected
from mmbench.tasks.retrieval.options import RetrievalOptions
from mmbench.tasks.retrieval.stream import Stream
from mmbench.tasks.retrieval.training_set import read_training_set
from mmbench.tasks.splits import SPLITS, held_out_count

# The score matrix of a split is held in float32: 16 GB at this size.
MAX_PAIRS = 4_000_000_000
_STREAM_SAMPLE = 1000


class Partition:
    """`items` has no `train` if there is nothing to train on. With a `stream`, its `train` is only a sample of that."""

    def __init__(
        self, corpus: Corpus, options: RetrievalOptions, limit: int | None, note: Callable[[str], None]
    ) -> None:
        self._options, self._note = options, note
        self.items = {split: shuffled(items) for split, items in corpus.splits.items() if items}
        self.caption_kinds = dict(corpus.caption_kinds)
        self.stream: Stream | None = None
        if options.train:
            self._replace_training(corpus, options.train)
        self._check()
        self.held_out = self._choose_validation()
        self.partial = self._choose_test(limit, len(corpus.classes))

    def _replace_training(self, corpus: Corpus, place: str) -> None:
        if corpus.kinds[target := next(iter(corpus.kinds))] != "image" or corpus.classes:
            raise UsageError(f"task.train holds pictures, but this task retrieves {target}.")
        found = read_training_set(place, target, self._options.missing == "skip")
        self.stream = found.stream
        if self.stream and self.stream.faults:
            self._note(
                f"Skipping {len(self.stream.faults):,} training samples: {some_of(self.stream.faults, 5, '; ')}."
            )
        taken = ["train"] if "val" in self.items or "val" not in found.splits else ["train", "val"]
        if unused := [split for split in found.splits if split not in taken]:
            self._note(f"The {' and '.join(unused)} rows of task.train are not used: the task has its own.")
        self.items |= {split: shuffled(found.splits.get(split, ())) for split in taken}
        self.caption_kinds.pop("train", None)
        if found.kinds:
            self.caption_kinds["train"] = found.kinds

    def _check(self) -> None:
        if "test" not in self.items:
            raise UsageError("The test list is empty.")
        seen: dict[str, str] = {}
        for split in SPLITS:
            ids = [item.id for item in self.items.get(split, ())]
            if both := [name for name in ids if name in seen]:
                raise UsageError(f"These items are in both {seen[both[0]]} and {split}: {some_of(sorted(both))}.")
            seen |= dict.fromkeys(ids, split)

    def _choose_validation(self) -> bool:
        """Return whether validation items had to be taken from the training split."""
        if (train := self.items.get("train")) is None:
            self.items.pop("val", None)
            return False
        if lacking := "val" not in self.items:
            count = held_out_count(total := self.stream.count if self.stream else len(train))
            held_out = shuffled(self.stream.hold_out(count)) if self.stream else train[:count]
            self.items |= {"val": held_out, "train": train[count:]}
            self._note(f"There is no validation split, so {count:,} of the {total:,} training items are held out.")
        if self.stream:
            self.items["train"] = self.stream.first(_STREAM_SAMPLE)
        return lacking

    def _choose_test(self, limit: int | None, classes: int) -> bool:
        """Return whether `--limit` left items out."""
        test = self.items["test"]
        if self._options.captions == "first":
            test = [replace(item, captions=item.captions[:1]) for item in test]
            self.caption_kinds.pop("test", None)
        if self._options.gallery == "audio-only-subset":
            # An item whose sound is broken stays, so that it is reported like any other fault.
            heard = [bool(item.sources or item.faults) for item in inspected(test, ["audio"])]
            if not any(heard):
                raise UsageError("task.gallery=audio-only-subset leaves nothing: no test item has sound.")
            self._note(f"Keeping the {sum(heard):,} of {len(test):,} test items that have sound.")
            test = [item for item, keep in zip(test, heard, strict=True) if keep]
        self.items["test"] = test[:limit]
        for split, items in self.items.items():
            _check_size(split, items, classes)
        return len(self.items["test"]) < len(test)


def _check_size(split: str, items: list[Item], classes: int) -> None:
    texts = classes or sum(len(item.captions) for item in items)
    if split != "train" and texts * len(items) > MAX_PAIRS:
        raise UsageError(
            f"The {split} split has {texts:,} texts and {len(items):,} items, but at most {MAX_PAIRS:,} pairs "
            "can be ranked. Use a smaller split, or --limit."
        )
