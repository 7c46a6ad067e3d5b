"""Puts each picture's questions to a model, in batches or side by side, and leaves out what the journal has."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from PIL import Image

from mmbench.generation.journal import Journal
from mmbench.generation.model import Answer, LanguageModel, Question
from mmbench.media.sources import MediaError
from mmbench.prefetch import prefetch
from mmbench.storage.hashing import digest

# A question, or a function from the answers so far to one. None leaves that step out, with an empty answer.
Step = Question | Callable[[Sequence[Answer]], Question | None]
# Finished inquiries wait for the open ones before them, so that the order holds. No more than this many do.
_MOST_WAITING = 1024


@dataclass
class Inquiry:
    """The questions about one picture. `ask` fills in `answers`, or else `fault`."""

    steps: Sequence[Step]
    picture: Callable[[], Image.Image] | None = None  # called only if some answer is missing
    content: object = None  # JSON values that identify the picture
    answers: list[Answer] = field(default_factory=list)
    fault: str = ""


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
        if not (unanswered := [inquiry for inquiry in batch if self._next_question(inquiry) is not None]):
            return batch
        with ThreadPoolExecutor(min(8, len(unanswered))) as pool:
            pictures = list(pool.map(_picture, unanswered))
        while not self._stopped:
            steps = [
                (len(inquiry.answers), self._key(inquiry.content, question), picture, question, inquiry)
                for inquiry, picture in zip(unanswered, pictures, strict=True)
                if (question := self._next_question(inquiry)) is not None
            ]
            if not steps:
                break
            earliest = min(step[0] for step in steps)
            steps = [step for step in steps if step[0] == earliest]
            # Equal pictures with equal questions are asked about once.
            distinct = {key: (picture, question) for _, key, picture, question, _ in steps}
            shown, questions = zip(*distinct.values(), strict=True)
            answers = {
                key: Answer(" ".join(answer.text.split()), answer.truncated)
                for key, answer in zip(distinct, self.model.answer(shown, questions), strict=True)
            }
            # An empty answer is not kept, so the next run asks again.
            self.journal.add({key: answer for key, answer in answers.items() if answer.text})
            for _, key, _, question, inquiry in steps:
                if not answers[key].text:
                    inquiry.fault = f"{self.model.name} gave an empty answer to {question.text!r}"
        return batch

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
