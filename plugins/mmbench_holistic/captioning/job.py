"""A caption job: from pictures, through each model in turn, to a file or to shards that training reads."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from itertools import tee
from pathlib import Path

from mmbench import UsageError
from mmbench.pipelines import (
    Answer,
    Inquiry,
    Journal,
    LanguageModel,
    Picture,
    Sample,
    ask,
    progress,
    read_shard,
    replacing,
    write_shard,
)
from mmbench_holistic.captioning.kinds import ORIGINAL, Slot
from mmbench_holistic.captioning.report import Tally


class Job:
    def __init__(
        self, models: Sequence[LanguageModel], slots: Sequence[Slot], journal: Journal, original: bool, skip: bool
    ) -> None:
        """With `original`, a picture's own first caption comes first. With `skip`, one that fails is left out."""
        self.models, self.slots, self.journal, self.original, self.skip = models, slots, journal, original, skip
        self.kinds = [ORIGINAL] * original + [slot.name for slot in slots]
        self.tally = Tally(self.kinds)
        self.faults: dict[str, str] = {}

    def generate(self, pictures: Callable[[], Iterable[Picture]], count: int) -> None:
        """Put every answer in the journal. Only one model is in memory at a time."""
        for index, model in enumerate(self.models):
            named, asked = tee(pictures())
            inquiries = (self._inquiry(picture, index) for picture in asked)
            with closing(model), progress(f"Captioning with {model.name}", count) as advance:
                for picture, inquiry in zip(named, ask(model, inquiries, self.journal), strict=True):
                    if inquiry.fault:
                        self.faults.setdefault(picture.id, inquiry.fault)
                    advance(1)
        if self.faults and (not self.skip or len(self.faults) == count):
            listing = "\n  ".join(f"{name}: {fault}" for name, fault in list(self.faults.items())[:20])
            raise UsageError(
                f"{len(self.faults):,} of {count:,} pictures failed:\n  {listing}\nThe other answers are kept. "
                "Repair those and run this again, or leave them out with --skip-failed."
            )

    def write_lines(self, pictures: Iterable[Picture], path: Path) -> None:
        folder = path.parent.resolve()
        with replacing(path) as file:
            for picture in pictures:
                if fields := self._fields(picture):
                    place = picture.source and picture.source.path
                    assert place
                    # Pictures below the file can be moved together with it.
                    place = place.relative_to(folder) if place.is_relative_to(folder) else place
                    row = {"id": picture.id, "image": place.as_posix()}
                    row |= {"split": picture.split} if picture.split else {}
                    file.write(f"{json.dumps(row | fields)}\n".encode())

    def write_shards(self, shards: Sequence[Path], folder: Path) -> None:
        for shard in shards:
            described = ((sample, self._fields(shard_picture(sample))) for sample in read_shard(shard))
            write_shard(folder / shard.name, (sample.with_fields(fields) for sample, fields in described if fields))

    def _inquiry(self, picture: Picture, model: int) -> Inquiry:
        questions = [slot.question for slot in self.slots if slot.model == model]
        return Inquiry(questions, picture.open, picture.source and picture.source.digest)

    def _fields(self, picture: Picture) -> dict[str, object]:
        if picture.id in self.faults:
            return {}
        answers = [
            answer
            for index, model in enumerate(self.models)
            for inquiry in ask(model, [self._inquiry(picture, index)], self.journal)
            for answer in inquiry.answers
        ]
        captions = [slot.kind.caption(answer) for slot, answer in zip(self.slots, answers, strict=True)]
        captions = [Answer(text, False) for text in picture.captions[: self.original]] + captions
        self.tally.add(captions)
        credit = [None] * self.original + [self.models[slot.model].name for slot in self.slots]
        return {"caption": [caption.text for caption in captions], "kinds": self.kinds, "generated_by": credit}


def shard_picture(sample: Sample) -> Picture:
    try:
        source = sample.picture
    except UsageError:  # it fails later like any absent picture, so that --skip-failed covers it
        source = None
    return Picture(f"{sample.shard.name}/{sample.key}", source, sample.captions()[0])
