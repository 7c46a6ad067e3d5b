"""Puts each picture's questions to a model, in batches or side by side, and leaves out what the journal has."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from PIL import Image

from mmbench.generation.journal import Journal
from mmbench.generation.model import Answer, LanguageModel, Question, Refused
from mmbench.media.sources import MediaError
from mmbench.prefetch import prefetch
from mmbench.storage.hashing import digest

# A question, or a function from the answers so far to one. None leaves that step out, with an empty answer.
Step = Question | Callable[[Sequence[Answer]], Question | None]
# Finished inquiries wait for the open ones before them, so that the order holds. No more than this many do.
_MOST_WAITING = 1024
# A model that has refused this many and never answered will refuse the rest too.
_MOST_REFUSALS = 20


@dataclass
class Inquiry:
    """The questions about one picture. `ask` fills in `answers`, or else `fault`."""

    steps: Sequence[Step]
    picture: Callable[[], Image.Image] | None = None  # called only if some answer is missing
    content: object = None  # JSON values that identify the picture
    answers: list[Answer] = field(default_factory=list)
    fault: str = ""


class _Turn(NamedTuple):
    inquiry: Inquiry
    picture: Image.Image | None
    question: Question


def ask(model: LanguageModel, inquiries: Iterable[Inquiry], journal: Journal) -> Iterator[Inquiry]:
    """Yield each inquiry, in order, once it is answered. Only a few batches are in memory at a time."""
    asker = _Asker(model, journal)
    batches = asker.batches(inquiries)
    if model.workers == 1:
        finished: Iterator[list[Inquiry]] = map(asker.complete, batches)
    else:
        finished = prefetch(asker.complete, batches, model.workers, ahead=4 * model.workers, on_exit=asker.stop)
    for batch in finished:
        yield from batch


class _Asker:
    def __init__(self, model: LanguageModel, journal: Journal) -> None:
        self.model, self.journal, self._stopped = model, journal, False
        self._refusals = 0
        self._key = partial(digest, model.identity)

    def batches(self, inquiries: Iterable[Inquiry]) -> Iterator[list[Inquiry]]:
        batch, unanswered = [], 0
        for inquiry in inquiries:
            batch.append(inquiry)
            unanswered += self._next_question(inquiry) is not None
            # A local model is loaded to learn its batch size, so that is not asked while nothing is open.
            if not unanswered or unanswered == self.model.batch_size or len(batch) >= _MOST_WAITING:
                yield batch
                batch, unanswered = [], 0
        yield batch

    def complete(self, batch: list[Inquiry]) -> list[Inquiry]:
        if not (unanswered := [inquiry for inquiry in batch if self._next_question(inquiry)]):
            return batch
        with ThreadPoolExecutor(min(8, len(unanswered))) as pool:
            shown = list(zip(unanswered, pool.map(_picture, unanswered), strict=True))
        while not self._stopped:
            turns = [
                _Turn(each, picture, question) for each, picture in shown if (question := self._next_question(each))
            ]
            if not turns:
                break
            # One step at a time for the whole batch, so that the model meets the same pictures again.
            earliest = min(len(turn.inquiry.answers) for turn in turns)
            self._take([turn for turn in turns if len(turn.inquiry.answers) == earliest])
        return batch

    def _take(self, turns: Sequence[_Turn]) -> None:
        keys = [self._key(turn.inquiry.content, turn.question) for turn in turns]
        distinct = dict(zip(keys, turns, strict=True))  # equal pictures with equal questions are asked about once
        answers, fault = dict[str, Answer](), ""
        try:
            _, pictures, questions = zip(*distinct.values(), strict=True)
            for key, (text, truncated) in zip(distinct, self.model.answer(pictures, questions), strict=True):
                # An empty answer is not kept, so the next run asks again.
                answers |= {key: Answer(" ".join(text.split()), truncated)} if text.strip() else {}
        except Refused as refusal:
            self._refusals, fault = self._refusals + 1, str(refusal)
            if self._refusals >= _MOST_REFUSALS and not self.journal.has_answers():
                raise
        self.journal.add(answers)
        for key, turn in zip(keys, turns, strict=True):
            if key not in answers:
                turn.inquiry.fault = fault or f"{self.model.name} gave an empty answer to {turn.question.text!r}"

    def stop(self) -> None:
        self._stopped = True
        self.model.close()

    def _next_question(self, inquiry: Inquiry) -> Question | None:
        """Take the answers that the journal has, and return the first question that it has none for."""
        while not inquiry.fault and len(inquiry.answers) < len(inquiry.steps):
            step = inquiry.steps[len(inquiry.answers)]
            question = step if isinstance(step, Question) else step(inquiry.answers)
            answer = Answer("", False) if question is None else self.journal.get(self._key(inquiry.content, question))
            if answer is None:
                return question
            inquiry.answers.append(answer)
        return None


def _picture(inquiry: Inquiry) -> Image.Image | None:
    try:
        return inquiry.picture() if inquiry.picture else None
    except MediaError as error:
        inquiry.fault = f"cannot be decoded: {error.reason}"
        return None
