"""`describe_boxes`: sharpen each label, describe its box, filter, translate, and write the file. No box changes."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from mmbench import UsageError
from mmbench.pipelines import (
    DEFAULT_MODEL,
    Answer,
    BoxedObject,
    GenerationOptions,
    Inquiry,
    Journal,
    LanguageModel,
    Question,
    ask,
    is_expression_key,
    language_model,
    note,
    progress,
    read_boxes,
    replacing,
)
from mmbench_mach.describing import steps
from mmbench_mach.describing.report import summary


def describe_boxes(
    source: str | Path,
    output: str | Path,
    *,
    images: str | None = None,
    box_format: str = "xywh",
    model: str = DEFAULT_MODEL,
    server: str | None = None,
    sharpen: bool = True,
    sharpen_model: str | None = None,
    sharpen_server: str | None = None,
    translate: str | None = None,
    translate_model: str | None = None,
    translate_server: str | None = None,
    view: steps.View = "crop",
    min_words: int = 4,
    skip_failed: bool = False,
    overwrite: bool = False,
    generation: GenerationOptions | None = None,
) -> dict[str, Any]:
    """Do what `mmbench describe-boxes` does, with its options, and return the report."""
    source, output = Path(source).expanduser().resolve(), Path(output).expanduser().resolve()
    if output.suffix.casefold() != ".json" or output == source:
        raise UsageError(f"The output should be a .json file other than the input, but is {output}.")
    if not translate and (translate_model or translate_server):
        raise UsageError("Name the language too, as in --translate zh.")
    options = generation or GenerationOptions.parse("generation", {})
    describer = language_model(model, server, options)
    sharpener, translator = (
        language_model(name or model, place or server, options) if name or place else describer
        for name, place in ((sharpen_model, sharpen_server), (translate_model, translate_server))
    )
    content, things, faults = read_boxes(source, images, corners=box_format == "xyxy")
    _refuse_failures(faults, skip_failed and bool(things))
    with Journal.for_output(output, [output], overwrite) as journal:
        job = _Job(things, view, journal, faults)
        labels, answers = job.describe(describer, sharpener if sharpen else None)
        phrases, filtered = _phrases(things, labels, answers, view, min_words)
        translations = job.translate(translator, phrases, translate) if translate else {}
        _refuse_failures(faults, skip_failed)
    credit = [describer.name, *[sharpener.name] * sharpen, *[translator.name] * bool(translate)]
    _fill_in(content, things, labels, phrases, {f"caption_{translate}": translations} if translate else {})
    _write(
        content,
        things,
        {"generated_by": list(dict.fromkeys(credit))} | ({"box_format": "xyxy"} if box_format == "xyxy" else {}),
        output,
    )
    if faults:
        note(
            f"Left out or left with their label, as they failed: {len(faults):,} boxes or pictures. --json lists them."
        )
    note(f"Wrote {output}, with {journal.added:,} new answers. Train on it with --set task.train={output}")
    texts = [(t.picture.id, p or t.label.lower() or steps.UNLABELLED) for t, p in zip(things, phrases, strict=True)]
    return summary(texts, filtered, faults) | {"models": list(dict.fromkeys(credit)), "new_answers": journal.added}


class _Job:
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


def _phrases(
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


def _fill_in(
    content: dict[str, Any],
    things: Sequence[BoxedObject],
    labels: Sequence[str],
    phrases: Sequence[str],
    translations: dict[str, dict[str, str]],
) -> None:
    """Earlier captions go, so that no expression in the file is anything but what its credit says."""
    for record in (*content["images"], *content["annotations"]):
        for key in [key for key in record if is_expression_key(key)]:
            del record[key]
    categories = content["categories"] = content.get("categories") or []
    unlabelled = 1 + max((each["id"] for each in categories if isinstance(each.get("id"), int)), default=0)
    for thing, label, phrase in zip(things, labels, phrases, strict=True):
        annotation = thing.annotation
        annotation |= {"label": label} | ({} if thing.label else {"category_id": unlabelled})
        if phrase:
            annotation |= {"caption": phrase} | {key: own[phrase] for key, own in translations.items() if phrase in own}
    if not all(thing.label for thing in things):
        categories.append({"id": unlabelled, "name": steps.UNLABELLED})
    content["annotations"] = [thing.annotation for thing in things]


def _write(content: dict[str, Any], things: Sequence[BoxedObject], about: dict[str, Any], output: Path) -> None:
    paths = (thing.picture.source.path for thing in things if thing.picture.source)
    folder = Path(os.path.commonpath({path.parent for path in paths if path}))
    place = folder.relative_to(output.parent) if folder.is_relative_to(output.parent) else folder
    info = content.get("info") if isinstance(content.get("info"), dict) else {}
    content["info"] = {**(info or {}), **about, "images": place.as_posix()}
    with replacing(output) as file:
        file.write(json.dumps(content).encode())


def _refuse_failures(faults: Sequence[str], skip: bool) -> None:
    if faults and not skip:
        listing = "\n  ".join(faults[:20])
        raise UsageError(
            f"{len(faults):,} boxes or pictures failed:\n  {listing}\nAny answers are kept. Repair those, name the "
            "pictures' folder with --images, or go on without them with --skip-failed."
        )
