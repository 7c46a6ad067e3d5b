"""Puts the questions about every box to the models, and makes expressions of the answers."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Any

from mmbench.pipelines import (
    Answer,
    BoxedObject,
    Inquiry,
    Journal,
    LanguageModel,
    Question,
    ask,
    progress,
)
from mmbench_mach.describing import steps


class Job:
    def __init__(self, things: Sequence[BoxedObject], view: steps.View, journal: Journal, faults: list[str]) -> None:
        self.things, self.view, self.journal, self.faults = things, view, journal, faults

    def describe(self, describer: LanguageModel, sharpener: LanguageModel | None) -> tuple[list[str], list[Answer]]:
        """Each box's sharpened label, and the answer that describes it. One model encodes a picture once for both."""

        def first(thing: BoxedObject, _: Sequence[Answer]) -> Question | None:
            return steps.sharpening(thing, self.view) if sharpener else None

        def second(thing: BoxedObject, earlier: Sequence[Answer] | None, own: Sequence[Answer]) -> Question:
            return steps.describing(thing, self.view, steps.sharpened(thing, (earlier or own)[0]))

        if sharpener in (None, describer):
            both = self._ask(
                "Describing", describer, [[partial(first, t), partial(second, t, None)] for t in self.things]
            )
        else:
            assert sharpener
            labels = self._ask("Sharpening labels", sharpener, [[partial(first, thing)] for thing in self.things])
            pairs = zip(self.things, labels, strict=True)
            phrases = self._ask("Describing", describer, [[partial(second, thing, own)] for thing, own in pairs])
            both = [label + phrase for label, phrase in zip(labels, phrases, strict=True)]
        return [steps.sharpened(t, own[0]) for t, own in zip(self.things, both, strict=True)], [own[1] for own in both]

    def translate(self, model: LanguageModel, phrases: Sequence[str], language: str) -> dict[str, str]:
        distinct = list(dict.fromkeys(filter(None, phrases)))
        inquiries = [Inquiry([steps.translating(phrase, language)]) for phrase in distinct]
        answers = self._answers("Translating", model, inquiries, distinct)
        return {phrase: own[0].text for phrase, own in zip(distinct, answers, strict=True) if own[0].text}

    def _ask(self, label: str, model: LanguageModel, questions: Sequence[Sequence[Any]]) -> list[list[Answer]]:
        inquiries = [
            Inquiry(
                own,
                partial(steps.shown, t, self.view),
                [t.picture.source and t.picture.source.digest, self.view == "crop" and t.box],
            )
            for t, own in zip(self.things, questions, strict=True)
        ]
        return self._answers(
            label, model, inquiries, [f"{thing.picture.id} {list(thing.box)}" for thing in self.things]
        )

    def _answers(
        self, label: str, model: LanguageModel, inquiries: list[Inquiry], names: Sequence[str]
    ) -> list[list[Answer]]:
        with closing(model), progress(f"{label} with {model.name}", len(inquiries)) as advance:
            for name, inquiry in zip(names, ask(model, inquiries, self.journal), strict=True):
                self.faults += [f"{name}: {inquiry.fault}"] * bool(inquiry.fault)
                advance(1)
        return [[*each.answers, *[Answer("", False)] * (len(each.steps) - len(each.answers))] for each in inquiries]


def expressions_of(
    things: Sequence[BoxedObject], labels: Sequence[str], answers: Sequence[Answer], view: steps.View, min_words: int
) -> tuple[list[str], Counter[str]]:
    """Each box's expression, which is empty if it was filtered, and how many were for which reason."""
    alike = defaultdict(list)
    for thing, label in zip(things, labels, strict=True):
        alike[thing.picture.id, thing.label or label].append(thing)
    phrases, filtered = [], Counter[str]()
    for thing, label, answer in zip(things, labels, answers, strict=True):
        phrase = steps.described(
            thing, view, answer, steps.position_among(thing, alike[thing.picture.id, thing.label or label])
        )
        if reason := steps.rejection(phrase, answer, min_words):
            filtered[reason] += 1
        phrases.append("" if reason else phrase)
    return phrases, filtered
