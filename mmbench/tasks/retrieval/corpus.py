"""What every reader produces, and the order in which methods see it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from mmbench.leaderboard.records import Examples
from mmbench.media.sources import Kind, Source
from mmbench.storage.hashing import digest
from mmbench.tasks.captions import CaptionKinds


@dataclass(frozen=True, slots=True)
class Item:
    id: str
    captions: tuple[str, ...]
    sources: Mapping[str, Source]  # by modality; one that the item simply lacks is absent
    faults: Mapping[str, str] = field(default_factory=dict)  # modalities it should have, and what is wrong


@dataclass
class Corpus:
    splits: dict[str, list[Item]]  # "test" is always there
    kinds: dict[str, Kind]  # by modality; the first is what the task retrieves
    unused_columns: Sequence[str] = ()  # of a manifest
    classes: Sequence[str] = ()  # in classification, every text that may be an item's caption
    caption_kinds: dict[str, CaptionKinds] = field(default_factory=dict)  # of the splits whose captions have kinds


def shuffled(items: Iterable[Item]) -> list[Item]:
    """An order that depends on the ids alone, so a file's row order neither matters nor gives an answer away."""
    return sorted(items, key=lambda item: digest("item", item.id))


class Split:
    """Items and distinct texts in unrelated orders, and the true pairs that link them."""

    def __init__(self, items: Sequence[Item], classes: Sequence[str] = (), kinds: Sequence[str] = ()) -> None:
        self.items, self.kinds = items, kinds
        self.classification = bool(classes)
        self.texts = sorted(set(classes or (caption for item in items for caption in item.captions)), key=digest)
        text_row = {text: row for row, text in enumerate(self.texts)}
        self.captions = [sorted(text_row[caption] for caption in item.captions) for item in items]
        # Each item's text rows by kind. Captions without kinds take an order that their file has no say in.
        self.slots = [[text_row[caption] for caption in item.captions] for item in items] if kinds else self.captions
        # (text row, item row), in order of text. In retrieval each pair is a query.
        self.pairs = sorted((text, item) for item, texts in enumerate(self.captions) for text in texts)

    def sources(self, modality: str | None) -> list[Source | None]:
        """A modality of the items, or the texts for None."""
        if modality is None:
            return [Source("text", text) for text in self.texts]
        return [item.sources.get(modality) for item in self.items]

    def examples(self) -> dict[str, Examples]:
        examples = {"items": Examples([item.id for item in self.items], list(range(len(self.items))))}
        if not self.classification:
            # A query is named by its item and its place among that item's captions in alphabetical order.
            places = [_places_by_digest(item.captions) for item in self.items]
            ids = [f"{self.items[item].id}#{next(places[item])}" for _, item in self.pairs]
            examples["texts"] = Examples(ids, [item for _, item in self.pairs])
        return examples


def _places_by_digest(captions: Sequence[str]) -> Iterator[int]:
    return (place for place, _ in sorted(enumerate(sorted(captions)), key=lambda pair: digest(pair[1])))
